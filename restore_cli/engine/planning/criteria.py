"""The criteria that choose λ. Equation numbers are those of Abad, Mateos, Molina and Cortijo."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, log

import numpy as np

from restore_cli.engine.planning.curves import (
    ResidualCurve,
    ResidualStatistics,
    SpectralResidualCurve,
)
from restore_cli.engine.planning.scalar_search import find_log_root, minimize_log_scalar
from restore_cli.engine.priors.quadratic import get_max_phi
from restore_cli.errors import RestoreError, format_option

MAX_FIXED_POINT_ITERATIONS = 2000
DC_EIGENVALUE_BOUNDS, DC_EIGENVALUE_GRID_SIZE = (1e-8, 1.0), 25


class NoSolutionError(RestoreError):
    """A criterion's equation holds for no λ."""


@dataclass(frozen=True)
class LambdaEstimate:
    lambda_: float
    variance: float = 0.0  # 1/β, from the Bayesian criteria
    iterations: int | None = None


def _minimize(curve: ResidualCurve, cost: Callable[[float], float]) -> float:
    search = curve.search
    return minimize_log_scalar(cost, search.initial_grid, search.bounds, search.tolerance)


def _match_variance(
    curve: ResidualCurve, get_variance: Callable[[ResidualStatistics], float], sigma: float
) -> LambdaEstimate:
    def compute_log_ratio(lambda_: float) -> float:
        return log(max(get_variance(curve.evaluate(lambda_)), 1e-300) / max(sigma**2, 1e-299))

    search = curve.search
    start = float(np.median(search.initial_grid))
    if (root := find_log_root(compute_log_ratio, start, search.bounds, search.tolerance)) is None:
        is_too_large = compute_log_ratio(start) < 0
        ratio = np.exp(-compute_log_ratio(search.bounds[is_too_large]) / 2)
        raise NoSolutionError(
            f"no λ gives a residual that matches σ, which is too "
            f"{'large' if is_too_large else 'small'}"
            f" ({ratio:.3g} times the nearest residual); give {format_option('sigma')} in the "
            f"image's own units, or use {format_option('method', 'auto')}"
        )
    return LambdaEstimate(root)


def solve_cls(curve: ResidualCurve, sigma: float) -> LambdaEstimate:
    """Constrained least squares: RSS/p = σ² (eq. 11)."""
    return _match_variance(curve, lambda statistics: statistics.rss, sigma)


def solve_edf(curve: ResidualCurve, sigma: float) -> LambdaEstimate:
    """Equivalent degrees of freedom: RSS/EDF = σ² (eq. 12)."""
    return _match_variance(curve, lambda statistics: statistics.edf_ratio, sigma)


def minimize_gcv(curve: ResidualCurve, _sigma: float) -> LambdaEstimate:
    """Generalized cross-validation: minimize RSS/EDF² (eq. 13)."""
    return LambdaEstimate(_minimize(curve, lambda lambda_: curve.evaluate(lambda_).gcv))


def minimize_sure(curve: ResidualCurve, sigma: float) -> LambdaEstimate:
    """Stein's unbiased estimate of ‖Hf − Hf̂‖²: minimize RSS − 2σ²·EDF + pσ²."""

    def compute_risk(lambda_: float) -> float:
        statistics = curve.evaluate(lambda_)
        return statistics.rss - 2 * sigma**2 * statistics.edf

    return LambdaEstimate(_minimize(curve, compute_risk))


def maximize_likelihood(curve: SpectralResidualCurve) -> LambdaEstimate:
    """Maximize p(g | α, β). The best β is known at each λ, so eq. 14-15 need no EM."""
    lambda_ = _minimize(curve, lambda lambda_: -curve.compute_log_evidence(lambda_))
    return LambdaEstimate(lambda_, curve.estimate_noise_variance(lambda_))


def solve_hierarchical(curve: SpectralResidualCurve, tolerance: float = 1e-6) -> LambdaEstimate:
    """Iterate λ = RSS/fᵀAf from f = g (eq. 19)."""
    lambda_, (low, high) = curve.compute_initial_ratio(), curve.search.bounds
    for iteration in range(1, MAX_FIXED_POINT_ITERATIONS):
        if not low < lambda_ < high:
            break
        rss, previous = curve.evaluate(lambda_).rss, lambda_
        lambda_ = rss / max(curve.compute_prior_energy(lambda_), 1e-300)
        if abs(lambda_ - previous) <= tolerance * previous:
            return LambdaEstimate(lambda_, rss, iteration)
    failure_reason = "converges to a constant image" if lambda_ > 1 else "has no useful fixed point"
    raise NoSolutionError(
        f"the hierarchical method {failure_reason} at φ = {curve.prior.phi:g}; "
        f"omit {format_option('phi')}, or use {format_option('method', 'gcv')}"
    )


def select_hierarchical_phi(curve: SpectralResidualCurve) -> float:
    """Return the φ whose fixed point has the lowest GCV.

    The method depends on φ through the image's mean, and fails at the maximum φ.
    """
    max_phi = get_max_phi(curve.prior.ndim)

    def compute_gcv(dc_eigenvalue: float) -> float:
        prior = replace(curve.prior, phi=max_phi * (1 - dc_eigenvalue))
        candidate = SpectralResidualCurve(curve.spectrum, prior, curve.density)
        try:
            return candidate.evaluate(solve_hierarchical(candidate, 1e-4).lambda_).gcv
        except NoSolutionError:
            return inf

    grid = np.geomspace(*DC_EIGENVALUE_BOUNDS, DC_EIGENVALUE_GRID_SIZE)
    dc_eigenvalue = minimize_log_scalar(compute_gcv, grid, DC_EIGENVALUE_BOUNDS, 0.01)
    if compute_gcv(dc_eigenvalue) == inf:
        raise NoSolutionError(
            "the hierarchical method has no useful fixed point at any φ; "
            f"use {format_option('method', 'gcv')}"
        )
    return max_phi * (1 - dc_eigenvalue)


RESIDUAL_CRITERIA: dict[str, Callable[[ResidualCurve, float], LambdaEstimate]] = {
    "cls": solve_cls,
    "edf": solve_edf,
    "gcv": minimize_gcv,
    "sure": minimize_sure,
}
BAYESIAN_CRITERIA: dict[str, Callable[[SpectralResidualCurve], LambdaEstimate]] = {
    "mle": maximize_likelihood,
    "hierarchical": solve_hierarchical,
}
