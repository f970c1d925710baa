"""Preconditioned conjugate gradients for Ax = b (Shewchuk 1994, appendix B3)."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from restore_cli.engine.core.blockwise import dot
from restore_cli.engine.core.parallel import report_iteration
from restore_cli.engine.solvers.divergence import require_finite

MIN_DENOMINATOR = 1e-30


class SearchDirection(Protocol):
    """A direction p. Its product Ap is deferred, since the last iteration does not need it."""

    @property
    def curvature(self) -> float:
        """pᵀAp."""

    def advance(self, step: float) -> None:
        """Add step·p to the solution x."""

    def compute_product(self) -> np.ndarray:
        """Return Ap."""


def run_pcg(
    residual: np.ndarray,
    make_direction: Callable[[np.ndarray], SearchDirection],
    precondition: Callable[[np.ndarray], np.ndarray],
    is_converged: Callable[[np.ndarray, float], bool],
    max_iterations: int,
) -> tuple[int, bool]:
    """Iterate from `residual` = b − Ax, which is overwritten.

    `is_converged` receives r and rᵀM⁻¹r. Returns the iteration count and whether it converged.
    """
    direction, previous_dot = np.zeros_like(residual), 1.0
    for iteration in range(max_iterations):
        preconditioned_residual = precondition(residual)
        residual_dot = dot(residual, preconditioned_residual)
        require_finite("residual", residual_dot)
        if residual_dot <= MIN_DENOMINATOR or is_converged(residual, residual_dot):
            return iteration, True
        direction = preconditioned_residual + residual_dot / previous_dot * direction
        search = make_direction(direction)
        step = residual_dot / max(search.curvature, MIN_DENOMINATOR)
        search.advance(step)
        if iteration + 1 < max_iterations:
            residual -= step * search.compute_product()
            report_iteration()
        previous_dot = residual_dot
        del search  # its grid-sized arrays count toward the peak memory
    return max_iterations, False
