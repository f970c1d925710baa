"""The convex solver: boundary conditions, prior behavior and the lower bound."""

import numpy as np
import pytest
from helpers import compute_psnr, compute_rms, make_dense_blur, make_dense_prior
from scipy import optimize

import restore_cli


@pytest.mark.parametrize("boundary", ["unknown", "reflect"])
def test_nonperiodic_boundary_decouples_opposite_edges(boundary):
    """Each half of a step moves by λ over its width; a periodic grid would double that."""
    step = np.repeat([[0.0, 100.0]], 11, 1).repeat(13, 0)
    result = restore_cli.restore(step, "none", prior="tv", lambda_=55, boundary=boundary).image
    assert np.allclose(result[:, [0, -1]], [5, 95], atol=1)


def test_hessian_prior_avoids_staircasing(rng):
    rows, columns = np.indices((96, 96))
    ramps = np.where(columns < 48, 2.0 * rows, 220 - 1.5 * columns + 0.5 * rows)
    noisy = ramps + rng.normal(0, 10, ramps.shape)
    hessian_result, tv_result = (
        restore_cli.restore(noisy, "none", prior=prior).image for prior in ("hessian", "tv")
    )
    assert compute_psnr(hessian_result, ramps) > compute_psnr(tv_result, ramps)
    flat_fractions = [
        np.mean(np.abs(np.diff(image[:, :40], axis=0)) < 0.3)
        for image in (hessian_result, tv_result)
    ]
    assert flat_fractions[0] < 0.05 < flat_fractions[1]


def test_lower_bound_matches_nonnegative_least_squares(rng):
    points = 200.0 * (rng.random((13, 15)) < 0.06)
    kernel = np.outer([1, 2, 1], [1, 2, 1]) / 16
    observed = restore_cli.degrade(points, kernel, sigma=2, boundary="periodic").image
    options = {"prior": "sar", "lambda_": 0.01, "boundary": "periodic", "no_auto_mask": True}
    constrained = restore_cli.restore(observed, kernel, floor=0, **options).image
    clipped = restore_cli.restore(observed, kernel, **options).image.clip(0)
    stacked = np.vstack(
        [
            make_dense_blur((13, 15), (13, 15), kernel, "periodic"),
            0.1 * make_dense_prior((13, 15), 0.25, True),
        ]
    )
    exact = optimize.nnls(stacked, np.append(observed, np.zeros(observed.size)))[0].reshape(13, 15)
    assert constrained.min() >= 0
    assert compute_rms(constrained - exact) < 0.05 * compute_rms(clipped - exact)
