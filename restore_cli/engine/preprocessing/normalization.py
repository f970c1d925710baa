"""Conversion between a file's units and the normalized units that the solvers use."""

from dataclasses import dataclass

import numpy as np

from restore_cli.engine.core import color
from restore_cli.engine.core.blockwise import map_blocks
from restore_cli.engine.preprocessing.patches import Patches
from restore_cli.engine.preprocessing.statistics import ImageStatistics

QUANTILE_SAMPLE_COUNT = 20_000
SCALE_QUANTILES = (0.01, 0.5, 0.99)
MIN_RELATIVE_SCALE = 1e-7  # of the full range, so that squared outliers fit float32


@dataclass(frozen=True, eq=False)
class Normalization:
    """normalized = (value − offset)/scale, so that float32 serves data in any units."""

    offset: float
    scale: float
    srgb_white: float | None = None  # set when the values are sRGB-encoded

    def normalize(
        self, values: np.ndarray | float, dtype: np.typing.DTypeLike = np.float64
    ) -> np.ndarray:
        def convert(out: np.ndarray, block: np.ndarray) -> None:
            if self.srgb_white is not None:
                block = color.decode_srgb(block.astype(exact_dtype), self.srgb_white)
            np.multiply(np.subtract(block, self.offset, dtype=exact_dtype), 1 / self.scale, out)

        values = np.asarray(values)
        exact_dtype = np.result_type(values, dtype)
        out = np.empty(values.shape, dtype)
        map_blocks(convert, *np.atleast_2d(out, values))
        return out

    def denormalize(self, values: np.ndarray, out: np.ndarray) -> None:
        def convert(out: np.ndarray, block: np.ndarray) -> None:
            np.multiply(block, self.scale, out, dtype=out.dtype)
            out += self.offset
            if self.srgb_white is not None:
                out[...] = color.encode_srgb(out, self.srgb_white)

        map_blocks(convert, out, values)


def get_result_dtype(dtype: np.dtype) -> np.dtype:
    """Return the smallest float that holds every value of a dtype."""
    return np.result_type(np.float32, dtype if dtype.itemsize <= 8 else np.float64)


def subsample_values(array: np.ndarray) -> np.ndarray:
    """Return about `QUANTILE_SAMPLE_COUNT` values, at an odd stride to avoid aliasing."""
    return array.reshape(-1)[:: array.size // QUANTILE_SAMPLE_COUNT | 1]


def fit_normalization(
    sample: Patches, statistics: ImageStatistics, is_srgb: bool, preserve_zero: bool
) -> Normalization:
    """Return the normalization that puts most of a sample within about ±1."""
    white = color.infer_white_level(sample.pixels.dtype, statistics.maximum) if is_srgb else None
    values = subsample_values(sample.pixels)
    is_valid = np.isfinite(values) & (sample.mask is None or ~subsample_values(sample.mask))
    values = values[is_valid] if is_valid.any() else np.array([statistics.minimum])
    values = np.sort(Normalization(0, 1, white).normalize(values))
    low, median, high = (float(values[int(q * (len(values) - 1))]) for q in SCALE_QUANTILES)
    full_range = statistics.maximum - statistics.minimum
    scale = max(high - low, MIN_RELATIVE_SCALE * full_range) if high > low else full_range
    return Normalization(0 if preserve_zero else median, scale or 1.0, white)
