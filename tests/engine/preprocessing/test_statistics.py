"""The statistics of one pass over the image."""

import numpy as np
import pytest
from helpers import make_masked_image

from restore_cli import RestoreError
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.engine.preprocessing.statistics import compute_statistics


def test_range_excludes_masked_and_nonfinite_samples(rng):
    pixels = rng.uniform(10, 20, (3, 1, 8, 9))
    pixels[:, 0, 0, 0], pixels[:, 0, 1, 1] = (3, 25, 1e9), (np.nan, np.inf, -np.inf)
    statistics = compute_statistics(image := make_masked_image(pixels, pixels == 1e9))
    assert (statistics.minimum, statistics.maximum, image.counts.not_finite) == (3, 25, 3)
    assert not (statistics.has_plateau or statistics.is_constant or statistics.is_gray)


@pytest.mark.parametrize(
    ("dtype", "size", "expected"),
    [
        (np.uint8, 3, False),
        (np.uint8, 4, True),
        (np.uint16, 1, False),
        (np.uint16, 2, True),
        (np.float32, 2, True),
    ],
)
def test_minimum_plateau_size_depends_on_bit_depth(rng, dtype, size, expected):
    pixels = rng.uniform(0, 200, (1, 1, 16, 16)).astype(dtype)
    pixels[..., 3 : 3 + size, 5 : 5 + size] = pixels[..., -1, ::2] = 250
    assert compute_statistics(MaskedImage(pixels)).has_plateau == expected


@pytest.mark.parametrize(("other_value", "expected"), [(4, True), (5, True), (6, False)])
@pytest.mark.parametrize("plateau_plane", [0, 1])
def test_plateau_counts_only_at_global_maximum(rng, other_value, expected, plateau_plane):
    pixels = rng.random((2, 1, 8, 8))
    pixels[plateau_plane, :, :3, :3], pixels[1 - plateau_plane, :, 4, 4] = 5, other_value
    assert compute_statistics(MaskedImage(pixels)).has_plateau == expected


def test_image_is_constant_if_each_plane_has_one_color():
    pixels = np.arange(6.0).reshape(2, 3, 1, 1) * np.ones((4, 5))
    assert compute_statistics(MaskedImage(pixels)).is_constant
    pixels[-1, -1, -1, -1] += 1e-9
    assert not compute_statistics(MaskedImage(pixels)).is_constant


def test_image_is_gray_only_if_all_channels_are_equal(rng):
    pixels = rng.random((2, 1, 4, 5)).repeat(3, 1)
    pixels[0, :, 0, 0] = np.nan
    assert compute_statistics(make_masked_image(pixels)).is_gray
    pixels[-1, -1, -1, -1] += 1e-9
    assert not compute_statistics(make_masked_image(pixels)).is_gray


@pytest.mark.parametrize(
    ("value", "is_masked", "expected_message"),
    [(1.0, True, "mask covers all 6"), (np.nan, False, "all 6 samples are NaN")],
)
def test_image_without_valid_samples_raises_restore_error(value, is_masked, expected_message):
    pixels, mask = np.full((1, 1, 2, 3), value), np.full((1, 1, 2, 3), is_masked)
    with pytest.raises(RestoreError, match=expected_message):
        make_masked_image(pixels, mask)
