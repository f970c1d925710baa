"""Peak finding and the star-field test."""

import numpy as np
import pytest
from helpers import BACKGROUND_SIGMA, make_star_field

from restore_cli.engine.estimation.star_detection import find_peaks, is_star_field


def test_peaks_are_sorted_and_exclude_border_and_subthreshold_maxima():
    image = np.zeros((2, 12, 12))
    image[0, 4, 4], image[1, 7, 3], image[0, 8, 8], image[1, 1, 6] = 5, 9, 1, 20
    assert np.transpose(find_peaks(image, threshold=1, border=2)).tolist() == [[1, 7, 3], [0, 4, 4]]


def test_plateau_counts_as_one_peak():
    image = np.zeros((1, 12, 12))
    image[0, 4:7, 4:6] = 5
    assert np.transpose(find_peaks(image, threshold=1, border=2)).tolist() == [[0, 4, 4]]


def test_peaks_match_star_coordinates(rng):
    exposure, _, coordinates, _ = make_star_field(rng)
    _, rows, columns = find_peaks(exposure[None], 200 + 10 * BACKGROUND_SIGMA, 5)
    assert np.array_equal(np.transpose([rows, columns])[:12], coordinates[:12])


@pytest.mark.parametrize("fwhm", [2.2, 4, 7])
@pytest.mark.parametrize("gradient", [0, 2])
def test_star_field_is_detected(rng, fwhm, gradient):
    exposure = make_star_field(rng, fwhm=fwhm)[0] + gradient * np.arange(192)
    assert is_star_field(exposure[None, None], BACKGROUND_SIGMA, fwhm)


@pytest.mark.parametrize("name", ["photograph", "noise", "dark points", "bright lines"])
def test_other_content_is_not_a_star_field(camera, rng, name):
    noise = rng.normal(0, BACKGROUND_SIGMA, (192, 192))
    image = {
        "photograph": camera,
        "noise": noise,
        "dark points": -make_star_field(rng)[0],
        "bright lines": noise + 2000 * (np.arange(192) % 40 < 4),
    }[name]
    assert not is_star_field(image[None, None], BACKGROUND_SIGMA, 4)
