"""The variance curve, the test for signal dependence and its fit, against known parameters."""

import numpy as np
import pytest
from scipy import ndimage

from restore_cli.engine.estimation.poisson_noise import (
    fit_poisson_gaussian_noise,
    may_depend_on_signal,
    measure_variance_curve,
)

# Planes and channels come first. The left half is a background of zero, and the right a ramp to 1.
RAMP = np.broadcast_to(np.linspace(-1, 1, 160).clip(0), (2, 1, 160, 160))
INTENSITY = 20 + 500 * RAMP


def simulate_exposure(rng, intensity, gain=1.0, read_sigma=0.0, offset=0.0):
    return rng.normal(rng.poisson(gain * intensity) / gain + offset, read_sigma).astype(np.float32)


def test_curve_follows_the_true_variance(rng):
    curve = measure_variance_curve(simulate_exposure(rng, INTENSITY, 2, 3), None)
    assert np.all(np.diff(curve.intensity) > 0)
    assert curve.dark_variance == pytest.approx(9 + 20 / 2, rel=0.1)
    assert not curve.is_background_correlated
    is_populated = curve.count > 2000
    expected = 9 + curve.intensity[is_populated] / 2
    assert len(expected) >= 8
    np.testing.assert_allclose(curve.fine[is_populated], expected, rtol=0.2)
    np.testing.assert_allclose(curve.coarse[is_populated], expected, rtol=0.2)


@pytest.mark.parametrize(("gain", "read_sigma"), [(0.1, 0), (1, 0), (1, 6), (8, 3)])
def test_photon_noise_is_detected_and_fitted(rng, gain, read_sigma):
    observed = simulate_exposure(rng, INTENSITY, gain, read_sigma)
    assert may_depend_on_signal(observed, None)
    curve = measure_variance_curve(observed, None)
    assert curve.significant_slope == pytest.approx(1 / gain, rel=0.1)
    noise = fit_poisson_gaussian_noise(curve, zero=0)
    assert noise.gain == pytest.approx(gain, rel=0.1)
    intensity = np.array([20.0, 100, 500])
    expected = read_sigma**2 + intensity / gain
    np.testing.assert_allclose(noise.compute_pixel_variance(intensity), expected, rtol=0.15)


def test_gaussian_noise_is_not_signal_dependent(rng):
    observed = rng.normal(INTENSITY, 5).astype(np.float32)
    assert not may_depend_on_signal(observed, None)
    assert measure_variance_curve(observed, None).significant_slope is None


@pytest.mark.parametrize("sigma", [1, 5, 15])
def test_texture_is_not_taken_for_photon_noise(rng, camera, sigma):
    observed = rng.normal(camera, sigma).astype(np.float32)[None, None]
    assert measure_variance_curve(observed, None).significant_slope is None


def test_correlated_background_is_detected(rng):
    observed = ndimage.gaussian_filter(simulate_exposure(rng, INTENSITY), 0.7, axes=(2, 3))
    assert measure_variance_curve(observed, None).is_background_correlated


def test_invalid_pixels_do_not_change_the_gain(rng):
    observed, valid_mask = simulate_exposure(rng, INTENSITY), np.ones(RAMP.shape, bool)
    valid_mask[..., :50, :] = False
    observed[~valid_mask] = INTENSITY[~valid_mask]  # inpainted pixels have no noise
    noise = fit_poisson_gaussian_noise(measure_variance_curve(observed, valid_mask), zero=0)
    assert noise.gain == pytest.approx(1, rel=0.1)
    assert noise.dark_variance == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize("offset", [-100, 1000])
def test_unknown_offset_does_not_change_the_variance(rng, offset):
    curve = measure_variance_curve(simulate_exposure(rng, INTENSITY, 1, 3, offset), None)
    intensity = np.array([20.0, 100, 500])
    actual = fit_poisson_gaussian_noise(curve, zero=0).compute_pixel_variance(intensity + offset)
    np.testing.assert_allclose(actual, 9 + intensity, rtol=0.15)


def test_given_offset_determines_the_read_noise(rng):
    curve = measure_variance_curve(simulate_exposure(rng, INTENSITY, 1, 8, 1000), None)
    noise = fit_poisson_gaussian_noise(curve, zero=0, offset=1000)
    assert noise.read_sigma == pytest.approx(8, rel=0.1)


def test_given_parameters_are_kept(rng):
    curve = measure_variance_curve(simulate_exposure(rng, INTENSITY), None)
    noise = fit_poisson_gaussian_noise(curve, zero=0, read_sigma=2, gain=3, offset=4)
    assert (noise.read_sigma, noise.gain, noise.offset) == (2, 3, 4)


def test_zero_background_has_a_positive_variance(rng):
    curve = measure_variance_curve(simulate_exposure(rng, 50 * RAMP), None)
    noise = fit_poisson_gaussian_noise(curve, zero=0)
    assert noise.gain == pytest.approx(1, rel=0.1)
    assert noise.dark_variance == pytest.approx(3 / 8, rel=0.25)
