"""The power-law spectrum of natural images, and the Newton step with which it is fitted."""

import numpy as np

MAX_LOG_POWER = 200


def evaluate_power_law(
    coefficients: np.ndarray, design: np.ndarray, laplacian: np.ndarray, roll_off: float
) -> np.ndarray:
    """Return S = exp(coefficients·design − roll_off·ℓ), where ℓ is the Laplacian's eigenvalue.

    The first two rows of `design` are 1 and log ℓ. The roll-off is that of any sampled image
    toward the Nyquist frequency.
    """
    log_power = coefficients @ design - roll_off * laplacian
    return np.exp(np.clip(log_power, -MAX_LOG_POWER, MAX_LOG_POWER))


def compute_damped_step(
    hessian: np.ndarray, descent: np.ndarray, damping: float, max_step: float
) -> np.ndarray:
    """Return a Levenberg step along the negative gradient `descent`, bounded in each entry."""
    step = np.linalg.solve(hessian + damping * np.eye(len(descent)), descent)
    return step / max(1, np.abs(step).max() / max_step)
