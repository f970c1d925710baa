"""Constant regions that are fill, and those that are measurements."""

import numpy as np
import pytest
from helpers import GAUSSIAN, SHAKE, compute_rms, make_star_field
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import restore_cli
from restore_cli.engine.core.raster import Raster
from restore_cli.engine.core.regions import make_full_box, make_plane_region
from restore_cli.engine.preprocessing.validity import build_masked_image
from restore_cli.psf_loader import load_psf
from restore_cli.settings import Settings

ROWS, COLUMNS = np.indices((256, 256))
FOOTPRINTS = {
    "circle": np.hypot(ROWS - 128, COLUMNS - 128) > 110,
    "rotated": ~ndimage.rotate(np.ones((256, 256), bool), 12, reshape=False, order=0),
    "wedge": ROWS < 0.04 * COLUMNS,
    "mosaic": ((ROWS < 90) & (COLUMNS > 150)) | (np.abs(COLUMNS - 60) < 5),
}
PSFS = {"gaussian": GAUSSIAN, "disk": "disk:radius=3", "shake": SHAKE, "none": "none"}


def detect_fill(image, psf, **options):
    """Return the mask of the first plane and channel."""
    masked = build_masked_image(Raster.of(image), None, load_psf(psf), Settings(**options))
    if masked.mask is None:
        return np.zeros(masked.shape[2:], bool)
    return masked.mask[make_plane_region(0, make_full_box(masked.shape[2:]))][0, 0]


def degrade(image, psf, sigma=2):
    return restore_cli.degrade(image, psf, sigma=sigma).image


def quantize(image):
    return image.round().clip(0, 255).astype(np.uint8)


def draw_text():
    page = Image.new("L", (256, 256), 255)
    for row, size in ((5, 12), (30, 20), (70, 40), (130, 90)):
        font = ImageFont.load_default(size)
        ImageDraw.Draw(page).text((5, row), "Hamburgefonts 0123456789 " * 2, 0, font)
    return np.asarray(page)


@pytest.mark.parametrize("psf", PSFS)
@pytest.mark.parametrize("footprint", FOOTPRINTS)
@pytest.mark.parametrize("value", [0, 255])
def test_fill_of_any_shape_is_detected(camera, psf, footprint, value):
    expected = FOOTPRINTS[footprint]
    observed = quantize(np.where(expected, value, degrade(0.6 * camera + 50, PSFS[psf])))
    np.testing.assert_array_equal(detect_fill(observed, PSFS[psf]), expected)
    assert not detect_fill(observed, PSFS[psf], no_auto_mask=True).any()


def test_fill_within_the_noise_of_a_subtracted_background_is_detected(rng):
    exposure, kernel, _, _ = make_star_field(rng, 256)
    observed = np.where(FOOTPRINTS["rotated"], 0, exposure - 200)
    np.testing.assert_array_equal(detect_fill(observed, kernel), FOOTPRINTS["rotated"])


def test_pixels_that_resampling_blended_with_fill_are_masked(camera):
    def rotate(image):
        return ndimage.rotate(image, 12, reshape=False, order=1, mode="grid-constant")

    coverage = rotate(np.ones(camera.shape))
    mask = detect_fill(rotate(degrade(camera + 100, GAUSSIAN)), GAUSSIAN)
    assert mask[coverage < 0.99].mean() > 0.99
    assert not mask[ndimage.binary_erosion(coverage > 0.99, iterations=2)].any()


def test_scattered_pixels_of_the_fill_value_stay_valid(camera):
    observed = quantize(np.where(FOOTPRINTS["circle"], 128, degrade(camera, GAUSSIAN)))
    interior = np.hypot(ROWS - 128, COLUMNS - 128) < 105
    mask = detect_fill(observed, GAUSSIAN)
    assert (observed[interior] == 128).any()
    assert mask[FOOTPRINTS["circle"]].all()
    assert not mask[interior].any()


@pytest.mark.parametrize("psf", PSFS)
@pytest.mark.parametrize("sigma", [0, 2])
@pytest.mark.parametrize(
    "content", ["shadows", "highlights", "sources", "chart", "text", "photons"]
)
def test_measured_constant_regions_are_not_fill(camera, rng, psf, sigma, content):
    psf, spots = PSFS[psf], np.hypot(ROWS % 64 - 32, COLUMNS % 64 - 32)
    sharp = {
        "shadows": 1.5 * camera - 90,
        "highlights": 2 * camera,
        "sources": np.where(spots < 10, 4000, 0.6 * camera),
        "chart": np.kron(rng.integers(0, 4, (16, 16)) * 85, np.ones((16, 16))),
        "text": draw_text(),
        "photons": 30 * np.exp(-((spots / 8) ** 2)),
    }[content]
    observed = degrade(sharp, psf, sigma)
    if content == "photons":
        observed = rng.poisson(degrade(sharp, psf, 0).clip(0) + 0.01 * sigma)
    assert not detect_fill(quantize(observed), psf).any()


def test_sharp_text_is_not_fill_with_a_psf_that_does_not_fit():
    assert not detect_fill(draw_text(), GAUSSIAN).any()


def test_fill_does_not_bias_denoising(camera, rng):
    outside, noisy = FOOTPRINTS["circle"], camera + 100 + rng.normal(0, 10, camera.shape)
    filled, declared = (
        restore_cli.restore(np.where(outside, value, noisy), "none", prior="car")
        for value in (0, np.nan)
    )
    assert filled.sigma == pytest.approx(10, rel=0.15)
    assert compute_rms((filled.image - declared.image)[~outside]) == 0


def test_each_slice_of_a_volume_has_its_own_fill(camera_crop):
    kernel = np.ones((3, 3, 3)) / 27
    volume = degrade(np.stack([camera_crop + 100] * 6), kernel)
    expected = np.zeros(volume.shape, bool)
    expected[1, :30, :40] = expected[4, 50:, 60:] = True
    np.testing.assert_array_equal(detect_fill(np.where(expected, 0, volume), kernel), expected)
