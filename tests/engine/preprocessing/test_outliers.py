"""Detection and replacement of hot pixels and cosmic rays."""

import numpy as np
import pytest
from helpers import BACKGROUND_SIGMA, GAUSSIAN, SHAKE, compute_psnr, make_star_field

import restore_cli
from restore_cli.engine.preprocessing.outliers import OutlierDetector
from restore_cli.psf_loader import load_psf


@pytest.mark.parametrize("width", [2.2, 4])
def test_cosmic_rays_are_masked_and_stars_are_not(rng, width):
    exposure, kernel, _coordinates, _ = make_star_field(rng, fwhm=width)
    assert restore_cli.restore(exposure, kernel, prior="log-car", lambda_=5).hot_pixels == 0
    exposure[5, 40:46] += 3000
    exposure[6, 100] += 1000
    result = restore_cli.restore(exposure, kernel, prior="log-car", lambda_=5)
    assert result.hot_pixels == 7
    assert result.image[:10].max() < 200 + 5 * BACKGROUND_SIGMA


@pytest.mark.parametrize(
    "psf", [GAUSSIAN, "disk:radius=3", SHAKE], ids=["gaussian", "disk", "shake"]
)
def test_hot_pixels_are_detected_and_inpainted(camera_crop, rng, psf):
    observed = restore_cli.degrade(camera_crop, psf, sigma=2).image
    clean = restore_cli.restore(observed, psf, prior="car")
    observed.flat[rng.choice(camera_crop.size, 10, replace=False)] += 2000
    result = restore_cli.restore(observed, psf, prior="car")
    assert (clean.hot_pixels, result.hot_pixels) == (0, 10)
    assert compute_psnr(result.image, camera_crop) > compute_psnr(clean.image, camera_crop) - 0.1
    assert restore_cli.restore(observed, psf, prior="car", no_auto_mask=True).missing == 0
    assert restore_cli.restore(observed, "none", prior="car").missing == 0


def replace_outliers(image, psf):
    """Fit a detector, apply it in place, and return the sorted (row, column) of each outlier."""
    detector = OutlierDetector.from_sample(image[None, None], load_psf(psf))
    return sorted(zip(*detector.replace_outliers(image), strict=True))


def test_min_excess_is_six_standard_deviations_of_noise_curvature(rng):
    detector = OutlierDetector.from_sample(rng.normal(0, 2, (1, 1, 256, 256)), load_psf(GAUSSIAN))
    assert detector.min_excess == pytest.approx(6 * 2 * np.sqrt(1 + 4 / 16), rel=0.04)


@pytest.mark.parametrize(
    "coordinates",
    [
        [(20, 30)],
        [(0, 0), (0, 17), (63, 63)],
        [(20, 30), (20, 31)],
        [(20, 20 + i) for i in range(6)],
        [(20 + i, 20 + i) for i in range(6)],
    ],
    ids=["pixel", "border", "pair", "horizontal track", "diagonal track"],
)
@pytest.mark.parametrize("amplitude", [40, -40, 1e4])
def test_outliers_are_located_and_replaced(rng, coordinates, amplitude):
    original = rng.normal(100, 1, (64, 64))
    image, mask = original.copy(), np.zeros(original.shape, bool)
    mask[*np.transpose(coordinates)] = True
    image[mask] += amplitude
    assert replace_outliers(image, GAUSSIAN) == coordinates
    assert np.abs(image[mask] - 100).max() < 3
    assert np.array_equal(image[~mask], original[~mask])


def test_noise_and_deviations_within_five_sigma_are_not_outliers(rng):
    image = rng.normal(0, 1, (256, 256))
    image[10::20, 10::20] = 4.5
    assert replace_outliers(image, GAUSSIAN) == []


@pytest.mark.parametrize(
    "psf",
    [GAUSSIAN, "moffat:fwhm=2.2", "disk:radius=2", "motion:length=9,angle=30", SHAKE],
    ids=["gaussian", "moffat", "disk", "motion", "shake"],
)
def test_blurred_point_sources_are_not_outliers(rng, psf):
    points = np.zeros((96, 96))
    points[16::32, 16::32] = np.geomspace(30, 1e6, 9).reshape(3, 3)
    assert replace_outliers(restore_cli.degrade(points, psf, sigma=1).image, psf) == []


@pytest.mark.parametrize(
    ("psf", "shape", "sigma"),
    [("gaussian:sigma=0.4", (64, 64), 1), (GAUSSIAN, (7, 64), 1), (GAUSSIAN, (64, 64), 0)],
    ids=["sharp psf", "narrow image", "constant image"],
)
def test_detector_is_disabled_where_outliers_are_indistinguishable(rng, psf, shape, sigma):
    assert OutlierDetector.from_sample(rng.normal(0, sigma, (1, 1, *shape)), load_psf(psf)) is None


@pytest.mark.parametrize(("spacing", "expected_count"), [(9, 49), (6, 0)])
def test_outliers_above_two_percent_are_treated_as_content(rng, spacing, expected_count):
    image = rng.normal(100, 1, (63, 63))
    image[4::spacing, 4::spacing] += 500
    assert restore_cli.restore(image, GAUSSIAN, prior="car").hot_pixels == expected_count
