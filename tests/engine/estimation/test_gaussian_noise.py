"""The estimates of white noise and of the quantization step, against known values."""

import numpy as np
import pytest

from restore_cli.engine.estimation.gaussian_noise import (
    estimate_quantization_step,
    estimate_sigma_from_blocks,
)


@pytest.mark.parametrize("shape", [(128, 128), (2, 3, 64, 64), (1, 8000), (8000, 2)], ids=str)
def test_sigma_of_pure_noise(rng, shape):
    assert estimate_sigma_from_blocks(rng.normal(50, 3, shape)) == pytest.approx(3, rel=0.07)


@pytest.mark.parametrize("sigma", [3, 10, 25])
def test_sigma_does_not_include_the_texture(rng, camera, sigma):
    assert estimate_sigma_from_blocks(rng.normal(camera, sigma)) == pytest.approx(sigma, rel=0.1)


def test_constant_border_is_ignored(rng):
    image = np.pad(rng.normal(100, 5, (128, 128)), ((16, 16), (0, 0)))
    assert estimate_sigma_from_blocks(image) == pytest.approx(5, rel=0.07)


@pytest.mark.parametrize("clipped_level", [0, 255])
def test_clipped_region_is_ignored(rng, clipped_level):
    image = np.full((160, 160), 128.0)
    image[:, :80] = clipped_level
    actual = estimate_sigma_from_blocks(rng.normal(image, 10).clip(0, 255))
    assert actual == pytest.approx(10, rel=0.07)


def test_invalid_pixels_are_ignored(rng):
    valid_mask = np.tile(np.arange(160) >= 60, (160, 1))
    image = rng.normal(100, np.where(valid_mask, 5, 0.1))
    assert estimate_sigma_from_blocks(image) < 1
    assert estimate_sigma_from_blocks(image, valid_mask) == pytest.approx(5, rel=0.07)


def test_constant_image_has_zero_sigma():
    assert estimate_sigma_from_blocks(np.full((32, 32), 7.0)) == 0


@pytest.mark.parametrize(("step", "dtype"), [(1, "u1"), (16, "u2"), (257, "u2"), (1 / 255, "f4")])
def test_quantization_step(rng, step, dtype):
    pixels = (rng.integers(0, 256, (96, 96)) * step).astype(dtype)
    assert estimate_quantization_step(pixels) == pytest.approx(step, rel=1e-3)


def test_continuous_values_have_a_negligible_step(rng):
    assert estimate_quantization_step(rng.random((96, 96))) < 1e-5


@pytest.mark.parametrize(
    ("levels", "expected_step"), [([20, 230], 1), ([0, 1], 0), ([0.5, 99.25], 0), ([7], 0)], ids=str
)
def test_spacing_of_few_levels_is_not_the_step(rng, levels, expected_step):
    assert estimate_quantization_step(rng.choice(levels, (32, 32))) == expected_step
