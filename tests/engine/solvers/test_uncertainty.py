"""The posterior standard deviation."""

import numpy as np
import pytest
from helpers import GAUSSIAN, SMALL_KERNELS, compute_rms, make_dense_blur, make_dense_prior
from scipy import linalg

import restore_cli
from restore_cli.engine.core.transforms import FourierTransform
from restore_cli.engine.model.blur import GUARD_BAND_WIDTH, create_blur
from restore_cli.engine.psf.kernel import Kernel


def test_uncertainty_matches_dense_posterior(rng):
    kernel, image = SMALL_KERNELS["asymmetric"], rng.normal(size=(11, 13))
    mask = np.zeros(image.shape, bool)
    mask[4:7, 5:8] = True
    actual = restore_cli.restore(
        image, kernel, prior="car", lambda_=0.5, sigma=2, mask=mask, uncertainty=True
    ).uncertainty
    grid = create_blur(
        Kernel(kernel), image.shape, "unknown", guard_band=GUARD_BAND_WIDTH
    ).transform.shape
    blur = make_dense_blur(image.shape, grid, kernel, "unknown")[~mask.ravel()]
    variance = 4 * np.diag(linalg.inv(blur.T @ blur + 0.5 * make_dense_prior(grid, 0.25, True)))
    expected = np.sqrt(variance.reshape(grid)[:11, :13])
    assert np.allclose(actual, expected, rtol=0.15)
    assert actual[5, 6] > 1.1 * actual[2, 2]


@pytest.mark.parametrize("method", ["auto", "mle"])
def test_two_sigma_interval_covers_95_percent_of_prior_samples(rng, method):
    transform = FourierTransform((200, 200), np.float64)
    truth = transform.apply_filter(
        rng.normal(size=transform.shape), 10 / np.sqrt(np.maximum(transform.laplacian / 4, 1e-4))
    )
    observed = restore_cli.degrade(truth, GAUSSIAN, sigma=2, boundary="crop").image
    result = restore_cli.restore(
        observed, GAUSSIAN, prior="car", method=method, uncertainty=True, residual=True
    )
    assert 0.93 < np.mean(np.abs(result.image - truth[6:-6, 6:-6]) < 2 * result.uncertainty) < 0.97
    assert compute_rms(result.residual) == pytest.approx(2, rel=0.15)
