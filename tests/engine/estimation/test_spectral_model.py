"""Separation of signal and noise spectra of known power."""

import numpy as np
import pytest
from helpers import GAUSSIAN_KERNEL, compute_rms, compute_spectrum, make_power_law_image

from restore_cli.engine.core.transforms import FourierTransform
from restore_cli.engine.estimation.spectral_model import SpectralModel, fit_spectral_model
from restore_cli.engine.priors.quadratic import make_car_prior

TRANSFORM = FourierTransform((192, 192), np.float64)
TRANSFER = TRANSFORM.compute_transfer(GAUSSIAN_KERNEL)


def fit_model(truth, noise):
    observed = TRANSFORM.apply_filter(truth, TRANSFER) + noise
    return fit_spectral_model(compute_spectrum(observed, GAUSSIAN_KERNEL, "periodic")), observed


@pytest.fixture
def truth(rng):
    return make_power_law_image(rng, TRANSFORM.shape)


@pytest.mark.parametrize("sigma", [0.02, 0.2, 1])
def test_fit_recovers_white_noise_and_signal_power(truth, rng, sigma):
    model, _ = fit_model(truth, rng.normal(0, sigma, truth.shape))
    assert model.is_white
    assert model.noise_power == pytest.approx(sigma**2, rel=0.04)
    assert model.compute_effective_sigma() == pytest.approx(sigma, rel=0.02)
    is_measurable = (model.blurred_signal_power > model.noise_power) & (model.bins.count > 100)
    laplacian = model.bins.laplacian[is_measurable]
    assert is_measurable.sum() >= 4
    assert model.signal_power[is_measurable] == pytest.approx(laplacian**-1.3, rel=0.3)


def test_fit_recovers_correlated_noise_power(truth, rng):
    white, correlated = rng.normal(size=(2, *truth.shape))
    correlated = TRANSFORM.apply_filter(correlated, np.exp(-0.4 * TRANSFORM.laplacian))
    model, _ = fit_model(truth, 0.03 * white + 0.15 * correlated)
    expected = 0.03**2 + 0.15**2 * np.exp(-0.8 * model.bins.laplacian)
    is_stopband = model.bins.laplacian > 2
    assert not model.is_white
    assert model.noise_power[is_stopband] == pytest.approx(expected[is_stopband], rel=0.2)
    assert 2 * 0.03 < model.compute_effective_sigma() < 0.15


@pytest.mark.parametrize("lambda_", [3e-4, 0.05, 7])
def test_min_mse_lambda_equals_wiener_value_for_car_signal(truth, lambda_):
    """With S = σ²/(λ·a) for the prior's eigenvalues a, CAR at λ is the Wiener filter."""
    bins, prior = fit_model(truth, 0)[0].bins, make_car_prior(2)
    signal_power = 4 / (lambda_ * prior.compute_eigenvalues(bins.laplacian))
    model = SpectralModel(bins, signal_power, signal_power, False).with_white_noise(2)
    assert model.compute_min_mse_lambda(prior) == pytest.approx(lambda_, rel=0.06)


@pytest.mark.parametrize("sigma", [0.05, 1])
def test_min_mse_lambda_minimizes_measured_error(truth, rng, sigma):
    model, observed = fit_model(truth, rng.normal(0, sigma, truth.shape))
    prior = make_car_prior(2)
    regularization = model.compute_min_mse_lambda(prior) * prior.compute_eigenvalues(
        TRANSFORM.laplacian
    )
    filters = (TRANSFER / (TRANSFER**2 + factor * regularization) for factor in (1, 0.5, 2))
    errors = [compute_rms(TRANSFORM.apply_filter(observed, inverse) - truth) for inverse in filters]
    assert errors[0] < min(errors[1:])
