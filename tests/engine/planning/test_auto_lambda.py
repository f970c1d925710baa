"""λ from `method="auto"`, against the λ with the lowest error."""

from typing import get_args

import pytest
from helpers import GAUSSIAN, compute_psnr, round_trip_jpeg
from scipy import ndimage

import restore_cli
from restore_cli.engine.planning.auto_lambda import STRATEGIES
from restore_cli.settings import PRIORS, SolverFamily


@pytest.mark.parametrize("prior", ["car", "tv", "learned"])
@pytest.mark.parametrize("mismatch", ["jpeg", "correlated", "inexact psf"])
def test_auto_lambda_is_near_optimal_under_model_mismatch(camera, rng, prior, mismatch):
    truth = camera[10:170, 50:210]
    observed = restore_cli.degrade(truth, "disk:radius=3", sigma=1).image
    psf = "disk:radius=3.15" if mismatch == "inexact psf" else "disk:radius=3"
    if mismatch == "jpeg":
        observed = round_trip_jpeg(observed, 75).astype(float)
    if mismatch == "correlated":
        observed = observed + 10 * ndimage.gaussian_filter(rng.normal(size=truth.shape), 0.8)
    selected = restore_cli.restore(observed, psf, prior=prior)
    others = (
        restore_cli.restore(observed, psf, prior=prior, lambda_=selected.lambda_ * factor)
        for factor in (0.25, 0.5, 2, 4)
    )
    tolerance_db = (
        1.0 if mismatch == "inexact psf" else 0.6
    )  # a PSF error barely alters the spectrum
    assert (
        compute_psnr(selected.image, truth)
        > max(compute_psnr(other.image, truth) for other in others) - tolerance_db
    )


@pytest.mark.parametrize(
    ("prior", "psf", "sigma"),
    [("car", GAUSSIAN, 2), ("tv", GAUSSIAN, 2), ("tv", "none", 20), ("hessian", "none", 10)],
)
def test_auto_lambda_is_near_optimal(camera, prior, psf, sigma):
    truth = camera[20:180, 60:220]
    observed = restore_cli.degrade(truth, psf, sigma=sigma).image
    selected = restore_cli.restore(observed, psf, prior=prior)
    others = (
        restore_cli.restore(observed, psf, prior=prior, lambda_=selected.lambda_ * factor)
        for factor in (0.3, 0.7, 1.4, 3)
    )
    assert (
        compute_psnr(selected.image, truth)
        > max(compute_psnr(other.image, truth) for other in others) - 0.25
    )


def test_priors_and_strategies_list_same_solver_families():
    families = {spec.family for spec in PRIORS.values()}
    assert families == set(STRATEGIES) == set(get_args(SolverFamily.__value__))
