"""The CAR prior on a log scale, which Abad et al. give for galaxies."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from restore_cli.engine.core.blockwise import dot
from restore_cli.engine.core.filters import apply_binomial_filter
from restore_cli.engine.model.problem import InverseProblem, SolverResult
from restore_cli.engine.priors.finite_difference import FiniteDifference
from restore_cli.engine.solvers.config import Solver, SolverConfig
from restore_cli.engine.solvers.lbfgs import run_lbfgs

TOLERANCE = 1e-3  # benchmark: `stars`
MAX_LOG_STEP = 1.5


@dataclass(frozen=True, kw_only=True)
class LogCarConfig(SolverConfig):
    bytes_per_sample, weighted_bytes_per_sample, bytes_per_margin_sample = 120, 10, 105
    needs_flux_correction = False

    sigma: float

    def create_solver(self, problem: InverseProblem, tolerance_factor: float = 1) -> Solver:
        return LogCarSolver(problem, self.sigma, TOLERANCE * tolerance_factor)


class LogCarSolver:
    """Minimizes ½‖g − Hf‖²_w/σ² + λ·uᵀAu over u, where f = lower bound + σ·exp(u).

    λ is dimensionless. Point sources can be as sharp as the data allows, and nothing can ring
    below the lower bound, which the problem must have.
    """

    def __init__(self, problem: InverseProblem, sigma: float, tolerance: float) -> None:
        assert problem.grid_lower_bound is not None
        self.problem, self.sigma, self.tolerance = problem, sigma, tolerance
        self.weights, self.lower_bound = problem.get_dense_weights(), problem.grid_lower_bound
        self.blurred_bound = problem.blur.apply(np.ascontiguousarray(self.lower_bound))
        excess = apply_binomial_filter(problem.compute_initial_estimate() - self.lower_bound)
        self.log_intensity = np.log(np.maximum(excess / sigma, 1))

    def solve(self, lambda_: float) -> SolverResult:
        problem, blur, transform = self.problem, self.problem.blur, self.problem.transform
        laplacian = [FiniteDifference((axis, axis)) for axis in transform.axes]

        def evaluate(log_intensity: np.ndarray) -> tuple[float, np.ndarray]:
            intensity = np.exp(log_intensity)
            predicted = self.blurred_bound + self.sigma * blur.apply(intensity)
            residual = problem.compute_residual(predicted) / self.sigma
            weighted = self.weights * residual
            parts = (part.apply(log_intensity, transform.is_periodic) for part in laplacian)
            prior_gradient = reduce(np.add, parts)
            prior_gradient *= lambda_ / len(laplacian)  # 2λAu
            value = (dot(residual, weighted) + dot(log_intensity, prior_gradient)) / 2
            return value, prior_gradient - intensity * blur.apply_adjoint(weighted)

        def compute_scaling(log_intensity: np.ndarray) -> np.ndarray:
            """Invert the row sums of the Gauss-Newton Hessian, which bound its eigenvalues."""
            intensity = np.exp(log_intensity)
            hessian_row_sums = intensity * blur.apply_adjoint(self.weights * blur.apply(intensity))
            return 1 / (np.abs(hessian_row_sums) + 4 * lambda_)

        self.log_intensity, iterations, converged = run_lbfgs(
            evaluate, compute_scaling, self.log_intensity, MAX_LOG_STEP, self.tolerance
        )
        estimate = self.lower_bound + self.sigma * np.exp(self.log_intensity)
        return SolverResult.from_estimate(problem, estimate, iterations, converged)
