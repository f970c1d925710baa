"""Variance stabilization and the synthesis of correlated noise, against known statistics."""

import numpy as np
import pytest

from restore_cli.engine.model.noise import (
    OCTAVE_LAPLACIANS,
    NoiseModel,
    PoissonGaussianNoise,
    interpolate_noise_power,
)

GAIN, READ_SIGMA, OFFSET, DARK_INTENSITY = 2.0, 1.0, 100.0, 102.0
NOISE = PoissonGaussianNoise(READ_SIGMA, GAIN, OFFSET, dark_variance=2.0)
OCTAVE_SIGMAS = (0.5, 1.0, 3.0, 4.0)


def simulate_samples(rng, photon_count):
    return rng.normal(rng.poisson(photon_count, 200_000) / GAIN + OFFSET, READ_SIGMA)


@pytest.mark.parametrize("photon_count", [4, 10, 100, 10000])
def test_stabilized_noise_has_unit_variance(rng, photon_count):
    stabilized = NOISE.stabilize_variance(simulate_samples(rng, photon_count))
    assert stabilized.std() == pytest.approx(1, rel=0.06)


def test_round_trip_adds_a_quarter_photon_above_the_dark_intensity():
    intensity = np.array([-50, 100, 101.9, 102.1, 110, 1e4])
    actual = NOISE.invert_stabilization(NOISE.stabilize_variance(intensity))
    np.testing.assert_allclose(actual, intensity + (intensity > DARK_INTENSITY) * 0.25 / GAIN)


@pytest.mark.parametrize("photon_count", [10, 30, 100])
def test_inverse_of_the_stabilized_mean_is_unbiased(rng, photon_count):
    samples = simulate_samples(rng, photon_count)
    actual = NOISE.invert_stabilization(NOISE.stabilize_variance(samples).mean())
    assert actual == pytest.approx(samples.mean(), abs=0.05 / GAIN)


def test_weights_are_inversely_proportional_to_the_variance():
    observed = np.broadcast_to(np.reshape([90.0, 106, 130], (3, 1, 1, 1)), (3, 1, 8, 8))
    weights = NoiseModel(2.0, signal_dependence=NOISE).compute_weights(observed)
    np.testing.assert_allclose(weights[:, 0, 4, 4], [2, 1, 0.25])
    assert NoiseModel(2.0).compute_weights(observed) is None


def test_noise_power_is_interpolated_geometrically_and_constant_outside_the_octaves():
    midpoint = np.sqrt(OCTAVE_LAPLACIANS[1] * OCTAVE_LAPLACIANS[2])
    actual = interpolate_noise_power(OCTAVE_SIGMAS, np.array([8, *OCTAVE_LAPLACIANS, 0, midpoint]))
    np.testing.assert_allclose(actual, [0.25, 0.25, 1, 9, 16, 16, 3])


@pytest.mark.parametrize("shape", [(8, 128, 128), (4, 2, 97, 131)], ids=str)
def test_correlate_gives_each_octave_its_sigma(rng, shape):
    white = rng.standard_normal(shape, np.float32)
    correlated = NoiseModel(2.0, octave_sigmas=OCTAVE_SIGMAS).correlate(white)
    assert (correlated.shape, correlated.dtype) == (shape, np.float32)
    power = np.abs(np.fft.fft2(correlated, norm="ortho")) ** 2
    laplacian = np.add.outer(*(4 * np.sin(np.pi * np.fft.fftfreq(n)) ** 2 for n in shape[-2:]))
    for eigenvalue, sigma in zip(OCTAVE_LAPLACIANS, OCTAVE_SIGMAS, strict=True):
        in_band = np.abs(laplacian / eigenvalue - 1) < 0.15
        assert power[..., in_band].mean() ** 0.5 == pytest.approx(sigma / 2, rel=0.1)


def test_correlate_with_a_flat_spectrum_is_the_identity(rng):
    white = rng.normal(size=(33, 47))
    actual = NoiseModel(2.0, octave_sigmas=(2.0,) * 4).correlate(white)
    np.testing.assert_allclose(actual, white, atol=1e-5)
