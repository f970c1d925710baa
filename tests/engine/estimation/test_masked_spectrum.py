"""The spectrum of a sample with missing or saturated pixels, and noise of known power."""

import numpy as np
import pytest
from helpers import GAUSSIAN_KERNEL, make_power_law_image

from restore_cli.engine.estimation.masked_spectrum import (
    MaskedSpectrumEstimator,
    mask_saturated_pixels,
)
from restore_cli.engine.estimation.spectral_model import fit_spectral_model
from restore_cli.engine.estimation.spectrum import compute_binned_spectrum
from restore_cli.engine.model.blur import create_blur
from restore_cli.engine.model.problem import InverseProblem
from restore_cli.engine.psf.kernel import Kernel

SHAPE, SIGMA = (96, 96), 0.1
BLUR = create_blur(Kernel(GAUSSIAN_KERNEL), SHAPE, "periodic")


@pytest.fixture
def observed(rng):
    truth = make_power_law_image(rng, SHAPE)[None, None].astype(np.float32)
    return BLUR.apply(truth) + SIGMA * rng.standard_normal(truth.shape, np.float32)


def make_estimator(observed, valid_mask):
    weights = valid_mask.astype(np.float32)
    return MaskedSpectrumEstimator(InverseProblem(observed * weights, BLUR, weights))


def test_complete_sample_gives_plain_spectrum(observed):
    estimator = MaskedSpectrumEstimator(InverseProblem(observed, BLUR))
    assert (estimator.valid_mask, estimator.density) == (None, 1)
    assert np.array_equal(estimator.spectrum.power, compute_binned_spectrum(BLUR, observed).power)


@pytest.mark.parametrize("missing_fraction", [0.05, 0.3])
def test_noise_is_recovered_with_randomly_missing_pixels(observed, rng, missing_fraction):
    estimator = make_estimator(observed, rng.random(observed.shape) > missing_fraction)
    model = estimator.correct_imputation_bias(fit_spectral_model(estimator.spectrum))
    assert estimator.density == pytest.approx(1 - missing_fraction, abs=0.015)
    assert model.compute_effective_sigma() == pytest.approx(SIGMA, rel=0.1)


def test_noise_is_recovered_with_contiguous_missing_region(observed):
    valid_mask = np.ones(observed.shape, bool)
    valid_mask[..., 20:75, 20:75] = False
    estimator = make_estimator(observed, valid_mask)
    model = estimator.correct_imputation_bias(fit_spectral_model(estimator.spectrum))
    assert estimator.density > 0.98
    assert model.compute_effective_sigma() == pytest.approx(SIGMA, rel=0.1)


def test_saturated_pixels_are_masked_with_psf_radius(observed):
    saturated, expected = np.zeros(observed.shape, bool), np.ones(observed.shape)
    radius = len(GAUSSIAN_KERNEL) // 2 + 1
    saturated[..., 40, 40] = True
    expected[..., 40 - radius : 41 + radius, 40 - radius : 41 + radius] = 0
    masked = mask_saturated_pixels(InverseProblem(observed, BLUR, saturated=saturated))
    assert masked.saturated is None
    assert np.array_equal(masked.weights, expected)


def test_widespread_saturation_is_masked_without_dilation(observed, rng):
    saturated = rng.random(observed.shape) < 0.1
    masked = mask_saturated_pixels(InverseProblem(observed, BLUR, saturated=saturated))
    assert np.array_equal(masked.weights, ~saturated)
