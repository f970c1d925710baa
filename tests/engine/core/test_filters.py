"""The small filters against SciPy's."""

import numpy as np
import pytest
from scipy import ndimage

from restore_cli.engine.core.filters import apply_binomial_filter, dilate_mask, inpaint_missing

parametrize_shapes = pytest.mark.parametrize(
    "shape", [(2, 3, 19, 22), (1, 1, 1, 70), (1, 2, 7, 8, 9)], ids=str
)


@parametrize_shapes
@pytest.mark.parametrize("iterations", [1, 3])
def test_binomial_filter_matches_scipy(rng, shape, iterations):
    expected = image = rng.normal(size=shape)
    for axis in list(range(2, image.ndim)) * iterations:
        expected = ndimage.convolve1d(expected, [0.25, 0.5, 0.25], axis, mode="reflect")
    assert np.allclose(apply_binomial_filter(image, iterations), expected)


@parametrize_shapes
@pytest.mark.parametrize("radius", [0, 1, 3])
def test_dilation_matches_scipy_and_preserves_input(rng, shape, radius):
    mask = rng.random(shape) < 0.01
    mask.flat[0] = True
    original = mask.copy()
    structure = np.ones((1, 1, *[2 * radius + 1] * (mask.ndim - 2)), bool)
    assert np.array_equal(dilate_mask(mask, radius), ndimage.binary_dilation(original, structure))
    assert np.array_equal(mask, original)


def test_inpainting_interpolates_ramp_and_preserves_valid_pixels():
    ramp = np.add.outer(np.arange(32.0), np.arange(32.0))[None, None]
    valid_mask = np.ones(ramp.shape, bool)
    valid_mask[..., 5, 5] = valid_mask[..., 12:22, 12:22] = False
    actual = inpaint_missing(np.where(valid_mask, ramp, np.nan), valid_mask)
    assert np.array_equal(actual[valid_mask], ramp[valid_mask])
    assert actual[0, 0, 5, 5] == pytest.approx(10)
    assert np.abs(actual - ramp).max() < 5
