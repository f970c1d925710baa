"""Diagonally preconditioned L-BFGS (Nocedal and Wright 2006, algorithms 7.4 and 7.5).

SciPy's L-BFGS-B takes no preconditioner and works in float64, so it is many times slower.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from restore_cli.engine.core.blockwise import dot
from restore_cli.engine.core.parallel import report_iteration
from restore_cli.engine.solvers.divergence import require_finite

LBFGS_HISTORY_SIZE = 5
MAX_ITERATIONS = 400
CHECK_INTERVAL = 10
MAX_BACKTRACKS, BACKTRACKING_FACTOR = 6, 0.3

type History = deque[tuple[np.ndarray, np.ndarray, float]]  # s, y and sᵀy


def _compute_direction(gradient: np.ndarray, history: History, scaling: np.ndarray) -> np.ndarray:
    """Run the two-loop recursion, with `scaling` as the initial inverse Hessian."""
    direction, coefficients = -gradient, []
    for step, gradient_change, curvature in reversed(history):
        coefficients.append(dot(step, direction) / curvature)
        direction -= coefficients[-1] * gradient_change
    direction *= scaling
    if history:
        _, gradient_change, curvature = history[-1]
        direction *= curvature / dot(gradient_change, scaling * gradient_change)
    for (step, gradient_change, curvature), coefficient in zip(
        history, reversed(coefficients), strict=True
    ):
        direction += (coefficient - dot(gradient_change, direction) / curvature) * step
    return direction


def run_lbfgs(
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]],
    compute_scaling: Callable[[np.ndarray], np.ndarray],
    point: np.ndarray,
    max_step: float,
    tolerance: float,
) -> tuple[np.ndarray, int, bool]:
    """Minimize until `CHECK_INTERVAL` iterations lower the value by less than `tolerance` of it.

    `evaluate` returns the value and the gradient. Returns the minimizer, the iteration count and
    whether it converged.
    """
    history: History = deque(maxlen=LBFGS_HISTORY_SIZE)
    value, gradient = evaluate(point)
    checked_value = np.inf
    for iteration in range(MAX_ITERATIONS):
        require_finite("objective", value)
        if iteration % CHECK_INTERVAL == 0:
            if checked_value - value <= tolerance * value:
                return point, iteration, True
            checked_value, scaling = value, compute_scaling(point)
        step = np.clip(_compute_direction(gradient, history, scaling), -max_step, max_step)
        for _ in range(MAX_BACKTRACKS):
            trial = point + step
            trial_value, trial_gradient = evaluate(trial)
            if trial_value <= value:
                gradient_change = trial_gradient - gradient
                if (curvature := dot(step, gradient_change)) > 0:
                    history.append((step, gradient_change, curvature))
                point, value, gradient = trial, trial_value, trial_gradient
                break
            step *= BACKTRACKING_FACTOR
        else:
            history.clear()
        report_iteration()
    return point, MAX_ITERATIONS, False
