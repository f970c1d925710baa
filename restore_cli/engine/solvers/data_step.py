"""The quadratic subproblem that the solvers share:

    minimize ‖g − Hf‖²_w + fᵀPf − 2fᵀb,

where the precision P is diagonal in the problem's transform and b is the linear term.
"""

from abc import ABC, abstractmethod

import numpy as np

from restore_cli.engine.model.problem import InverseProblem
from restore_cli.engine.priors.quadratic import make_car_prior
lazy from restore_cli.engine.solvers import cg_data_step, spectral_data_step

PILOT_MAX_ITERATIONS = 60
PILOT_TOLERANCE, SATURATED_PILOT_TOLERANCE = 1e-3, 1e-4  # benchmark: `robustness`


class DataStep(ABC):
    """Each solve starts from the previous one."""

    # Within an outer loop, this many iterations keep the solution up to date.
    inner_iterations: int
    is_margin_only: bool = False  # whether the margin holds the only unknown observations

    def __init__(self, problem: InverseProblem) -> None:
        self.problem, self.transform = problem, problem.transform
        self.iterations, self.converged = 0, True

    @abstractmethod
    def set_precision(self, precision: np.ndarray) -> None:
        """Set the eigenvalues of P."""

    @abstractmethod
    def solve(
        self, linear_term: np.ndarray | None, max_iterations: int, tolerance: float = 0
    ) -> np.ndarray:
        """Return f on the grid. `tolerance` is relative to the objective."""


def create_data_step(problem: InverseProblem) -> DataStep:
    if (transfer := problem.blur.transfer) is None:
        return cg_data_step.ConjugateGradientDataStep(problem)
    return spectral_data_step.SpectralDataStep(problem, transfer)


def compute_pilot_estimate(step: DataStep, lambda_: float) -> np.ndarray:
    """Return an approximate CAR restoration on the grid, from which other solvers start."""
    prior = make_car_prior(len(step.transform.shape))
    step.set_precision(lambda_ * prior.compute_eigenvalues(step.transform.laplacian))
    tolerance = PILOT_TOLERANCE if step.problem.saturated is None else SATURATED_PILOT_TOLERANCE
    return step.solve(None, PILOT_MAX_ITERATIONS, tolerance)
