"""How much flux a result loses or gains when it is clipped to the range of an integer dtype."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from restore_cli.engine.core.raster import Raster
from restore_cli.engine.core.regions import ArraySource, iter_chunks

SAMPLING_STEP = 97  # a prime, so that it does not follow a channel or a column
SATURATION_FRACTION = 0.99  # of the maximum; JPEG leaves clipped highlights at 253 or 254


@dataclass(frozen=True)
class ClippingLoss:
    """Fractions of the flux above the background, which would otherwise hide that of stars."""

    overflow: float  # of the flux of the bright samples, which is lost
    underflow: float  # of the flux of all samples, which is added
    minimum: float
    maximum: float


def find_alpha_samples(raster: Raster, index: tuple) -> np.ndarray:
    """Return a mask that broadcasts against `raster.pixels[index]`."""
    axis, channel_count = raster.axes.index("c"), raster.get_length("c")
    is_alpha = np.arange(channel_count)[index[axis]] == channel_count - 1
    return is_alpha.reshape(-1, *[1] * (len(index) - 1 - axis))


def iter_valid_samples(raster: Raster) -> Iterator[tuple[np.ndarray, tuple, np.ndarray | slice]]:
    """Yield each chunk's samples without NaN, no-data and alpha, with its index and selection."""
    for index in iter_chunks(raster.pixels.shape):
        values = raster.pixels[index]
        is_valid = np.isfinite(values)
        if raster.metadata.nodata is not None:
            is_valid &= values != raster.metadata.nodata
        if raster.has_alpha:
            is_valid &= ~find_alpha_samples(raster, index)
        selection = slice(None) if is_valid.all() else is_valid.ravel()
        if (values := values.ravel()[selection]).size:
            yield values, index, selection


def measure_clipping(result: Raster, dtype: np.dtype, source: ArraySource | None) -> ClippingLoss:
    """Overflow is no loss where `source` was saturated, since its flux there was never measured."""
    limits = np.iinfo(dtype)
    excess = deficit = bright_flux = total_flux = 0.0
    minimum, maximum = np.inf, -np.inf
    for values, index, selection in iter_valid_samples(result):
        low, high = float(values.min()), float(values.max())
        minimum, maximum = min(minimum, low), max(maximum, high)
        sample = values[:: SAMPLING_STEP if values.size > SAMPLING_STEP**2 else 1]
        # A median above the middle of the range is paper or daylight, which is signal.
        median = float(np.partition(sample, len(sample) // 2)[len(sample) // 2])
        background = min(median, (limits.min + limits.max) / 2)
        total_flux += float(np.abs(sample - background).mean(dtype=float)) * values.size
        if high > (threshold := (background + limits.max) / 2):
            bright = values[values > threshold]
            bright_flux += float(bright.sum(dtype=float)) - background * bright.size
        if high > limits.max:
            overflows = np.flatnonzero(values > limits.max)
            if source is not None:
                observed = source[index].ravel()[selection][overflows]
                overflows = overflows[observed < SATURATION_FRACTION * np.iinfo(source.dtype).max]
            excess += float((values[overflows] - limits.max).sum(dtype=float))
        if low < limits.min:
            deficit += float((limits.min - values[values < limits.min]).sum(dtype=float))
    underflow = deficit and deficit / max(total_flux, deficit)
    return ClippingLoss(excess and excess / bright_flux, underflow, minimum, maximum)
