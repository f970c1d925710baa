"""Conversion between a file's units and normalized units."""

import numpy as np
import pytest
from helpers import make_masked_image

from restore_cli.engine.core.regions import make_full_box
from restore_cli.engine.preprocessing.normalization import (
    Normalization,
    fit_normalization,
    get_result_dtype,
)
from restore_cli.engine.preprocessing.statistics import compute_statistics


def fit_to_pixels(pixels, mask=None, is_srgb=False, preserve_zero=False):
    image = make_masked_image(pixels, mask)
    sample = image.read([make_full_box(pixels.shape)])
    return fit_normalization(sample, compute_statistics(image), is_srgb, preserve_zero)


@pytest.mark.parametrize(("preserve_zero", "expected_offset"), [(False, 1050), (True, 0)])
def test_fit_uses_median_and_percentile_range_of_valid_samples(rng, preserve_zero, expected_offset):
    pixels = rng.uniform(1000, 1100, (1, 1, 300, 300))
    pixels[..., :30, :], pixels[..., 30:60, :], pixels[..., 99, :20] = np.nan, -1, 1e6
    normalization = fit_to_pixels(pixels, pixels == -1, preserve_zero=preserve_zero)
    assert normalization.offset == pytest.approx(expected_offset, abs=1.5)
    assert normalization.scale == pytest.approx(98, rel=0.01)


@pytest.mark.parametrize(("peak", "expected_scale"), [(40, 40), (0, 1)])
def test_scale_is_positive_when_percentiles_coincide(peak, expected_scale):
    pixels = np.zeros((1, 1, 30, 30))
    pixels[..., 4, 4] = peak
    assert fit_to_pixels(pixels).scale == expected_scale


def test_square_of_extreme_value_fits_float32(rng):
    pixels = rng.random((1, 1, 30, 30))
    pixels[..., 4, 4] = 1e30
    assert np.isfinite(fit_to_pixels(pixels).normalize(pixels, np.float32) ** 2).all()


def test_offset_is_subtracted_before_rounding_to_float32():
    actual = Normalization(1e12, 2).normalize(1e12 + np.arange(4), np.float32)
    assert (actual.dtype, actual.tolist()) == (np.float32, [0, 0.5, 1, 1.5])


def test_unsigned_values_below_offset_do_not_wrap():
    assert Normalization(100, 50).normalize(np.uint8([0, 200])).tolist() == [-2, 2]


def test_srgb_values_are_decoded_to_linear_intensity():
    actual = Normalization(0, 255, srgb_white=255).normalize(np.uint8([0, 10, 128, 255]))
    assert actual == pytest.approx([0, 0.003035, 0.215861, 1], abs=1e-6)


@pytest.mark.parametrize("is_srgb", [False, True])
def test_denormalize_inverts_normalize(is_srgb):
    pixels = np.arange(256, dtype=np.uint8).reshape(1, 1, 16, 16)
    normalization, actual = fit_to_pixels(pixels, is_srgb=is_srgb), np.empty(pixels.shape)
    normalization.denormalize(normalization.normalize(pixels), actual)
    assert np.allclose(actual, pixels, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("u1", "f4"), ("i2", "f4"), ("f2", "f4"), ("i4", "f8"), ("f8", "f8"), (np.longdouble, "f8")],
)
def test_result_dtype_is_smallest_sufficient_float(dtype, expected):
    assert get_result_dtype(np.dtype(dtype)) == expected
