"""White noise and quantization, measured without a model of the image."""

import numpy as np

from restore_cli.engine.estimation.block_dct import BLOCK_SIZE, extract_blocks, make_dct_matrix
from restore_cli.engine.preprocessing.normalization import subsample_values

# Benchmark for these: `denoising`.
MAX_BLOCK_COUNT = 60_000
LOW_TEXTURE_FRACTION, MIN_LOW_TEXTURE_COUNT = 0.05, 600
HIGH_FREQUENCY_CUTOFF = 0.6  # of the highest sum of DCT indices
MAX_POWER_TO_MEDIAN_RATIO = 3
MIN_CLIPPED_FRACTION, CLIPPING_DISTANCE, MIN_UNCLIPPED_FRACTION = 2e-3, 2.5, 0.1
# With fewer levels, or integers of a smaller range, the steps are the image's own content.
MIN_QUANTIZATION_LEVEL_COUNT, MIN_INTEGER_RANGE = 32, 16


def estimate_sigma_from_blocks(image: np.ndarray, valid_mask: np.ndarray | None = None) -> float:
    """Estimate white noise in `(..., rows, columns)`, in its units (Ponomarenko et al. 2007).

    Blocks are ranked by their low-frequency power and measured in their high frequencies. In white
    noise the two are independent, so the selection does not bias the measurement.
    """
    max_size = BLOCK_SIZE if min(image.shape[-2:]) > 2 else 4 * BLOCK_SIZE
    shape = tuple(min(size, max_size) for size in image.shape[-2:])
    stride = int((image.size / MAX_BLOCK_COUNT) ** 0.5) + 1
    blocks = extract_blocks(image, shape, stride)
    keep = blocks.min(1) < blocks.max(1)  # constant borders and saturation have no noise
    if valid_mask is not None:
        complete = keep & extract_blocks(valid_mask, shape, stride).all(1)
        keep = complete if complete.sum() > MIN_LOW_TEXTURE_COUNT else keep
    if not keep.any():
        return 0.0
    blocks = blocks[keep]
    means = blocks.mean(1)
    power = ((blocks - means[:, None]) @ np.kron(*map(make_dct_matrix, shape)).T) ** 2
    frequency = np.add.outer(*(np.arange(size) / max(size - 1, 1) for size in shape)).ravel()
    is_high = frequency / frequency.max() >= HIGH_FREQUENCY_CUTOFF
    high_power = power[:, is_high].mean(1)
    order = np.argsort(power[:, ~is_high].sum(1), kind="stable")

    def measure_sigma(ranked: np.ndarray) -> float:
        powers = high_power[
            ranked[: max(MIN_LOW_TEXTURE_COUNT, int(LOW_TEXTURE_FRACTION * len(ranked)))]
        ]
        return float(
            np.sqrt(powers[powers <= MAX_POWER_TO_MEDIAN_RATIO * np.median(powers)].mean())
        )

    # Clipping reduces the noise near either end of the range, so those blocks would rank first.
    sigma = measure_sigma(order)
    for limit in (image.min(), image.max()):
        if np.count_nonzero(image == limit) > MIN_CLIPPED_FRACTION * image.size:
            for _ in range(2):
                unclipped = order[np.abs(means[order] - limit) > CLIPPING_DISTANCE * sigma]
                order = (
                    unclipped if len(unclipped) > MIN_UNCLIPPED_FRACTION * len(blocks) else order
                )
                sigma = measure_sigma(order)
    return sigma


def estimate_quantization_step(pixels: np.ndarray) -> float:
    """Return the spacing of the levels that finite `pixels` were rounded to, in their units.

    It is negligible or zero for continuous values.
    """
    values = np.sort(subsample_values(pixels)).astype(float)
    steps = np.diff(values)
    if (steps := steps[steps > 0]).size > MIN_QUANTIZATION_LEVEL_COUNT:
        return float(steps.min())
    return float(steps.sum() >= MIN_INTEGER_RANGE and np.all(values == np.rint(values)))
