"""Each λ criterion against its defining equation, evaluated with dense matrices."""

import numpy as np
import pytest
from helpers import SHAKE, DenseReferenceSolver, compute_rms
from scipy import signal

import restore_cli
from restore_cli.settings import BOUNDARIES, CRITERIA

KERNEL = np.outer([1, 4, 6, 4, 1], [1, 2, 1]) / 64
SIGMA = 4.0


@pytest.fixture(params=[("periodic", "car"), ("periodic", "sar"), ("reflect", "car")], ids=str)
def solve_with_criterion(request, camera_crop):
    boundary, prior = request.param
    observed = restore_cli.degrade(
        camera_crop[20:43, 30:51], KERNEL, sigma=SIGMA, boundary=boundary
    ).image

    def solve(method, **options):
        result = restore_cli.restore(
            observed,
            KERNEL,
            prior=prior,
            method=method,
            boundary=boundary,
            no_auto_mask=True,
            **options,
        )
        dense = DenseReferenceSolver(observed, KERNEL, boundary, prior, result.phi).solve(
            result.lambda_
        )
        assert np.allclose(result.image.ravel(), dense.estimate, atol=0.01)
        return result, dense

    return solve


def test_cls_matches_residual_variance_to_sigma(solve_with_criterion):
    _, dense = solve_with_criterion("cls", sigma=SIGMA)
    assert dense.rss / dense.observed.size == pytest.approx(SIGMA**2, rel=5e-3)


def test_edf_matches_residual_per_degree_of_freedom_to_sigma(solve_with_criterion):
    _, dense = solve_with_criterion("edf", variance=SIGMA**2)
    assert dense.rss / dense.edf == pytest.approx(SIGMA**2, rel=5e-3)


@pytest.mark.parametrize(
    ("method", "cost"),
    [
        ("gcv", lambda dense: dense.rss / dense.edf**2),
        ("sure", lambda dense: dense.rss - 2 * SIGMA**2 * dense.edf),
    ],
)
def test_gcv_and_sure_minimize_their_costs(solve_with_criterion, method, cost):
    result, dense = solve_with_criterion(method, sigma=SIGMA)
    assert cost(dense) < min(cost(dense.solve(result.lambda_ * factor)) for factor in (0.9, 1.1))


def test_mle_satisfies_equations_14_and_15(solve_with_criterion):
    result, dense = solve_with_criterion("mle")
    covariance, pixel_count = dense.inverse / result.beta, dense.observed.size
    assert result.alpha / result.beta == pytest.approx(result.lambda_)
    assert dense.prior_energy + np.trace(covariance @ dense.prior) == pytest.approx(
        (pixel_count - 1) / result.alpha, rel=5e-3
    )
    assert dense.rss + np.trace(covariance @ dense.blur.T @ dense.blur) == pytest.approx(
        pixel_count / result.beta, rel=5e-3
    )


def test_hierarchical_lambda_is_fixed_point(solve_with_criterion):
    result, dense = solve_with_criterion("hierarchical")
    assert result.lambda_ == pytest.approx(dense.rss / dense.prior_energy, rel=0.01)
    assert result.phi < 0.25


def test_hierarchical_divergence_raises_restore_error(camera_crop):
    observed = restore_cli.degrade(camera_crop, "cauchy", sigma=20).image
    with pytest.raises(restore_cli.RestoreError, match="constant image"):
        restore_cli.restore(observed, "cauchy", prior="sar", method="hierarchical", phi=0.25)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("method", ["auto", *CRITERIA])
def test_every_criterion_works_with_every_boundary(camera_crop, method, boundary):
    # With the thin SHAKE kernel alone, the hierarchical method has no fixed point.
    kernel = signal.convolve2d(SHAKE, KERNEL) if method == "hierarchical" else SHAKE
    degraded = restore_cli.degrade(
        camera_crop, kernel, sigma=3, boundary=boundary.replace("unknown", "crop")
    )
    result = restore_cli.restore(
        degraded.image, kernel, prior="car", method=method, boundary=boundary, reference=camera_crop
    )
    assert result.score.isnr > (3 if method == "hierarchical" else 4.5)
    if result.beta is None:  # the Bayesian criteria report their own σ, which CAR biases
        assert result.sigma == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("prior", ["tv", "hessian"])
@pytest.mark.parametrize("method", ["cls", "edf"])
def test_monte_carlo_criteria_satisfy_their_equations(camera_crop, rng, prior, method):
    noisy = camera_crop + rng.normal(0, 15, camera_crop.shape)
    result = restore_cli.restore(noisy, "none", prior=prior, method=method, sigma=15)
    perturbation = rng.normal(size=camera_crop.shape)
    perturbed = restore_cli.restore(
        noisy + perturbation, "none", prior=prior, lambda_=result.lambda_, sigma=15
    )
    edf_fraction = (
        1 - np.mean(perturbation * (perturbed.image - result.image)) if method == "edf" else 1
    )
    assert compute_rms(noisy - result.image) ** 2 / edf_fraction == pytest.approx(15**2, rel=0.06)
