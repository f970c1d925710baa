"""Blockwise arithmetic against plain NumPy."""

import numpy as np
import pytest

from restore_cli.engine.core import blockwise

# One block, several runs of rows, and several runs of a volume's slices.
parametrize_shapes = pytest.mark.parametrize(
    "shape", [(1, 1, 5, 7), (1, 3, 301, 299), (1, 1, 23, 101, 103)], ids=str
)


@parametrize_shapes
def test_map_blocks_visits_every_sample_once(shape):
    visit_counts = np.zeros(shape, np.int8)
    results = blockwise.map_blocks(lambda block: np.add(block, 1, out=block), visit_counts)
    assert (visit_counts == 1).all()
    assert len(results) == max(1, visit_counts.size // blockwise.BLOCK_SAMPLES)


@parametrize_shapes
def test_evaluate_matches_numpy_and_accepts_an_input_as_output(rng, shape):
    left, right = rng.random((2, *shape), np.float32)
    expected = np.hypot(left, right)
    assert np.array_equal(blockwise.evaluate(np.hypot, left, right), expected)
    assert blockwise.evaluate(np.hypot, left, right, out=right) is right
    assert np.array_equal(right, expected)


@parametrize_shapes
def test_multiply_broadcasts_right_operand(rng, shape):
    left, right = rng.random(shape), rng.random((shape[-2], 1))
    assert np.array_equal(blockwise.multiply(left, right), left * right)


@parametrize_shapes
def test_add_scaled_updates_target_in_place(rng, shape):
    target, values = rng.random((2, *shape))
    expected = target - 0.3 * values
    blockwise.add_scaled(target, -0.3, values)
    assert np.array_equal(target, expected)


@pytest.mark.parametrize("size", [0, 1, 4096, 10_001])
def test_dot_is_real_part_of_hermitian_product(rng, size):
    left, right = rng.normal(size=(2, size)) + 1j * rng.normal(size=(2, size))
    assert blockwise.dot(left, right) == pytest.approx(np.vdot(left, right).real, rel=1e-10)


def test_dot_stays_accurate_for_long_float32_arrays():
    values = np.full(1 << 22, 0.1, np.float32)
    assert blockwise.dot(values, values) == pytest.approx(values.size * 0.01, rel=1e-5)
