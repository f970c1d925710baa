"""The binned periodogram of noise with a known power spectrum."""

import numpy as np
import pytest
from helpers import GAUSSIAN_KERNEL, SHAKE, compute_spectrum
from scipy import signal, stats

from restore_cli.engine.core.transforms import FourierTransform
from restore_cli.engine.estimation.spectrum import (
    TAPER_FRACTION,
    compute_dense_ranks,
    compute_tapered_transfer_power,
    make_tukey_window,
)


@pytest.mark.parametrize("length", [1, 8, 37])
def test_tukey_window_matches_scipy_at_pixel_centers(length):
    expected = signal.windows.tukey(2 * length + 1, 2 * TAPER_FRACTION)[1::2]
    assert np.allclose(make_tukey_window(length), expected / np.sqrt(np.mean(expected**2)))


def test_dense_ranks_match_scipy(rng):
    keys = rng.integers(-50, 50, 60)
    assert np.array_equal(compute_dense_ranks(keys), stats.rankdata(keys, "dense") - 1)


@pytest.mark.parametrize("boundary", ["unknown", "periodic", "reflect"])
def test_white_noise_power_equals_variance_in_every_band(rng, boundary):
    noise = rng.normal(0, 3, (251, 263))
    spectrum = compute_spectrum(noise, GAUSSIAN_KERNEL, boundary)
    bands = spectrum.merge_bins(np.floor(np.minimum(spectrum.laplacian, 7) / 2))
    assert bands.power == pytest.approx([9] * 4, rel=0.06)
    assert bands.count.sum() == pytest.approx(noise.size)


@pytest.mark.parametrize("boundary", ["periodic", "reflect"])
@pytest.mark.parametrize("shape", [(31, 40), (40, 31)])
def test_untapered_spectrum_satisfies_parseval(rng, boundary, shape):
    image = rng.normal(2, 1, shape)
    spectrum = compute_spectrum(image, GAUSSIAN_KERNEL, boundary)
    assert spectrum.count @ spectrum.power == pytest.approx(np.sum(image**2))


def test_blurred_white_noise_power_follows_transfer_power(rng):
    image = signal.fftconvolve(rng.normal(0, 3, (260, 260)), SHAKE, "valid")
    spectrum = compute_spectrum(image, SHAKE, "unknown")
    octaves = spectrum.merge_bins(np.floor(np.log2(spectrum.transfer_power)))
    is_populated = octaves.count > 2000
    assert is_populated.sum() >= 5
    assert octaves.power[is_populated] == pytest.approx(
        9 * octaves.transfer_power[is_populated], rel=0.1
    )


def test_tapered_transfer_power_fills_spectral_zeros():
    transform, box = FourierTransform((64, 64), np.float64), np.full((1, 4), 0.25)
    exact = np.abs(transform.compute_transfer(box)) ** 2
    tapered = compute_tapered_transfer_power(box, transform.shape, transform)
    assert exact.min() < 1e-20
    assert tapered.min() > 1e-4
    assert np.allclose(tapered, exact, atol=0.02)
