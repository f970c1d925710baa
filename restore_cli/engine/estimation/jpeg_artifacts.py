"""The sign of JPEG compression in the pixels."""

import numpy as np

from restore_cli.engine.estimation.block_dct import BLOCK_SIZE


def measure_blockiness(image: np.ndarray) -> float:
    """Return the curvature on JPEG's grid over that elsewhere, which is 1 without compression."""
    curvature = np.abs(np.diff(image, 2)).mean((1, 2))
    length = curvature.shape[-1] // BLOCK_SIZE * BLOCK_SIZE
    by_phase = curvature[:, :length].reshape(len(curvature), -1, BLOCK_SIZE).mean(1)
    by_phase = np.sort(by_phase).mean(0)
    return float(by_phase[-2:].mean() / (by_phase[:-2].mean() + 1e-12))
