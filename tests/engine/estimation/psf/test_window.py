"""The options that govern which pixels a PSF is estimated from."""

import numpy as np
import pytest
from helpers import GAUSSIAN, make_star_field

import restore_cli
from restore_cli.engine.estimation.psf.window import read_window
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.settings import Settings


def read_window_of(image, **options):
    return read_window(MaskedImage(image[None, None]), Settings(**options))


def test_given_saturation_level_excludes_flat_fielded_stars(rng):
    exposure = make_star_field(rng)[0].clip(None, 1500)
    flat_fielded = exposure * rng.uniform(1, 1.02, exposure.shape)
    assert read_window_of(flat_fielded).valid_mask.all()
    actual = read_window_of(flat_fielded, saturation=1500).valid_mask
    np.testing.assert_array_equal(actual, flat_fielded < 1500)
    result = restore_cli.restore(flat_fielded, "stars", prior="car", saturation=1500)
    assert result.kernel.fwhm == pytest.approx(4, rel=0.05)


def test_no_auto_mask_turns_off_the_detection_of_saturation(rng):
    exposure = make_star_field(rng)[0].clip(None, 1500)
    np.testing.assert_array_equal(read_window_of(exposure).valid_mask, exposure < 1500)
    assert read_window_of(exposure, no_auto_mask=True).valid_mask.all()


def test_given_sigma_replaces_the_estimate(camera):
    observed = restore_cli.degrade(camera, GAUSSIAN, sigma=2).image
    estimated, given = (read_window_of(observed, sigma=sigma).sigma for sigma in (None, 6))
    assert given == pytest.approx(3 * estimated, rel=0.1)
    with pytest.raises(restore_cli.RestoreError, match="no edges above the noise"):
        restore_cli.restore(observed, "gaussian:sigma=?", sigma=200)
