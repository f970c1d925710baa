"""Restores the local flux that a weighted fit loses.

With photon noise, bright pixels have low weights, so a prior lowers them by more than it raises
their surroundings. One Richardson-Lucy step, at low resolution, returns the difference.
"""

from dataclasses import replace

import numpy as np

from restore_cli.engine.core.filters import apply_box_filter
from restore_cli.engine.model.noise import PoissonGaussianNoise
from restore_cli.engine.model.problem import InverseProblem, SolverResult

# Two passes reach 16 pixels, which is within a tile's halo. Benchmark: `noise`.
BOX_RADIUS, BOX_PASSES = 8, 2


def _smooth(image: np.ndarray) -> np.ndarray:
    for _ in range(BOX_PASSES):
        image = apply_box_filter(image, BOX_RADIUS)
    return image


def correct_flux(
    problem: InverseProblem, result: SolverResult, noise: PoissonGaussianNoise
) -> SolverResult:
    """Add the smoothed residual to f, distributed in proportion to the noise variance."""
    predicted = result.predict()
    is_valid = np.sign(problem.get_dense_weights())
    residual = _smooth(is_valid * problem.compute_residual(predicted))
    variance = noise.compute_pixel_variance(result.image)
    # The floor matters only deep inside a missing region, where the residual is zero too.
    ratio = residual / np.maximum(_smooth(is_valid * variance), 1e-3 * noise.dark_variance)
    image = result.image + ratio * variance
    if problem.lower_bound is not None:
        np.maximum(image, problem.lower_bound, out=image)
    return replace(
        result,
        image=image,
        predict=lambda: predicted + ratio * noise.compute_pixel_variance(predicted),
    )
