"""The only link from training to the engine's planner."""

import numpy as np

from restore_cli.engine.estimation.analysis import ImageAnalysis
from restore_cli.engine.networks.conditioning import NoiseFeatures
from restore_cli.engine.planning.planner import build_initial_plan
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.engine.psf.kernel import Kernel
from restore_cli.settings import Settings


def estimate_parameters(
    observed: np.ndarray, kernel: np.ndarray
) -> tuple[float, float, NoiseFeatures]:
    """Return the σ, pilot λ and noise features that the product would give the deblurrer.

    `observed` is float32 (channels, rows, columns), and σ is in its units.
    """
    settings = Settings(prior="learned", noise="gaussian", no_auto_mask=True)
    analysis = ImageAnalysis(MaskedImage(observed[None]), Kernel(kernel), settings)
    if analysis.statistics.is_constant:
        return 0.0, 1.0, NoiseFeatures()
    plan = build_initial_plan(analysis)
    sigma = plan.noise.sigma * plan.preprocessor.normalization.scale
    return sigma, plan.solver.pilot_lambda, analysis.noise_estimator.features
