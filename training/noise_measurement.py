"""The noise estimator's target: the descriptor of known noise."""

import torch
from torch import Tensor
from torch.nn import functional

from restore_cli.engine.networks.noise_descriptor import OCTAVE_COUNT

BLOCK_SIZE = 24
TYPICAL_QUANTILE = 0.6
MIN_TYPICAL_FRACTION = 0.3  # of the mean block level; it applies when most blocks have no noise
WINSORIZING_LEVEL = 1.5  # of the typical block level
LEVEL_RATIO_RANGE = (0.25, 8)
STATIONARY_LOG_STD = 0.03  # of the log block level, from sampling error alone
HETEROSCEDASTICITY_GAIN = 3
MIN_SCALE = 1e-5
MIN_BAND_RATIO, MAX_BAND_RATIO = 0.02, 20


def _measure_octave_variances(noise: Tensor) -> Tensor:
    """Return the variance of the orthonormal Haar coefficients, (N, C, OCTAVE_COUNT)."""
    variances = []
    for octave in range(OCTAVE_COUNT):
        coarser = functional.avg_pool2d(noise, 2)
        detail_power = noise.square().mean((2, 3)) - coarser.square().mean((2, 3))
        variances.append(detail_power.clamp(min=0) * 4 ** (octave + 1) / 3)
        noise = coarser
    return torch.stack(variances, -1)


def measure_descriptor(noise: Tensor, is_color: Tensor) -> Tensor:
    """Return the vector that `NoiseDescriptor.from_vector` decodes, (N, DESCRIPTOR_SIZE).

    `noise` is (N, 3, H, W) in opponent colors, with sides that are multiples of 48. `is_color` is
    (N, 1). Blocks far noisier than the rest are winsorized, so that bright stars do not count.
    """
    levels = functional.avg_pool2d(noise[:, :1] ** 2, BLOCK_SIZE).sqrt() + 0.01 * MIN_SCALE
    ordered = levels.flatten(1).sort(1).values
    quantile = ordered[:, int(TYPICAL_QUANTILE * ordered.shape[1])]
    typical = torch.maximum(quantile, MIN_TYPICAL_FRACTION * ordered.mean(1)).reshape(-1, 1, 1, 1)
    log_std = (levels / typical).clamp(*LEVEL_RATIO_RANGE).log().flatten(1).std(1, keepdim=True)
    heteroscedasticity = HETEROSCEDASTICITY_GAIN * (log_std - STATIONARY_LOG_STD).clamp(min=0)

    attenuation = (WINSORIZING_LEVEL * typical / levels).clamp(max=1)
    variances = _measure_octave_variances(
        noise * functional.interpolate(attenuation, scale_factor=BLOCK_SIZE)
    )
    variance = variances[:, 0].mean(1, keepdim=True) + MIN_SCALE**2
    luma, chroma = (
        (bands / variance + MIN_BAND_RATIO**2).sqrt().clamp(max=MAX_BAND_RATIO).log()
        for bands in (variances[:, 0], variances[:, 1:].mean(1))
    )
    return torch.cat([variance.sqrt().log(), luma, chroma * is_color, heteroscedasticity], 1)
