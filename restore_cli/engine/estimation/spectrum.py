"""The binned periodogram.

A criterion for λ depends on a frequency only through its power, |H|² and the prior's eigenvalue,
so a few thousand bins represent an image of any size.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from restore_cli.engine.core.blockwise import evaluate
from restore_cli.engine.core.transforms import (
    FourierTransform,
    OrthogonalTransform,
    compute_autocorrelation,
    compute_power,
    next_fast_len,
)
from restore_cli.engine.model.blur import BlurOperator

TAPER_FRACTION = 0.2  # of each axis, at each end
MIN_TRANSFER_POWER, MIN_LAPLACIAN, MAX_LAPLACIAN = 2.0**-48, 2.0**-28, 16.0


def compute_dense_ranks(keys: np.ndarray) -> np.ndarray:
    """Number the distinct integers from 0. `np.unique` would import `numpy.ma`, which is slow."""
    keys = (keys - keys.min()).astype(np.intp)
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]


@dataclass(frozen=True, eq=False)
class BinnedSpectrum:
    count: np.ndarray  # frequencies in each bin, over all planes and channels
    power: np.ndarray  # mean |ĝ|², which is σ² for white noise
    transfer_power: np.ndarray  # mean |H|²
    laplacian: np.ndarray  # mean eigenvalue of the negated Laplacian
    ndim: int

    def merge_bins(self, keys: np.ndarray) -> BinnedSpectrum:
        """Merge the bins that have equal integer keys."""
        groups = compute_dense_ranks(keys)
        count = np.bincount(groups, self.count)
        power, transfer_power, laplacian = (
            np.bincount(groups, self.count * values) / count
            for values in (self.power, self.transfer_power, self.laplacian)
        )
        return BinnedSpectrum(count, power, transfer_power, laplacian, self.ndim)


def make_tukey_window(length: int) -> np.ndarray:
    """Return a Tukey window with a mean square of one."""
    edge_distance = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    window = np.sin(np.pi / 2 * np.minimum(edge_distance / (TAPER_FRACTION * length), 1)) ** 2
    return window / np.sqrt(np.mean(window**2))


def compute_tapered_periodogram(images: np.ndarray, transform: FourierTransform) -> np.ndarray:
    """Return the mean periodogram of `(planes, channels, *spatial)`, which is not periodic."""
    means = images.mean(transform.axes, keepdims=True)
    tapered, size = images - means, prod(transform.shape)
    for axis in transform.axes:
        window = make_tukey_window(images.shape[axis]).astype(images.dtype)
        tapered *= window.reshape(-1, *[1] * (-axis - 1))
    periodogram = compute_power(transform.forward(tapered)).mean((0, 1)) * (
        size / images[0, 0].size
    )
    periodogram.flat[0] = np.mean(means**2) * size
    return periodogram


def compute_tapered_transfer_power(
    kernel: np.ndarray, frame_shape: tuple[int, ...], transform: FourierTransform
) -> np.ndarray:
    """Return |H|² with the window's spectral leakage, which fills the zeros of a box or a disk."""
    lags = compute_autocorrelation(kernel)
    for axis, length in zip(transform.axes, frame_shape, strict=True):
        window = make_tukey_window(length)
        overlap = np.correlate(np.pad(window, kernel.shape[axis] - 1), window) / length
        lags *= overlap.reshape(-1, *[1] * (-axis - 1))
    transfer_power = FourierTransform(transform.shape, np.float64).compute_transfer(lags).real
    transfer_power.flat[0] = 1
    return transfer_power


def _get_quarter_octave(values: np.ndarray | float, minimum: float) -> np.ndarray:
    """Return a logarithmic bin index from the leading bits of a float32."""
    bits = np.maximum(values, minimum, dtype=np.float32).view(np.int32)
    return (bits - np.float32(minimum).view(np.int32)) >> 21


def bin_spectrum(
    transform: OrthogonalTransform, power: np.ndarray, transfer_power: np.ndarray, sample_count: int
) -> BinnedSpectrum:
    """Group frequencies by quarter octaves of |H|² and of the Laplacian's eigenvalue."""
    stride = int(_get_quarter_octave(MAX_LAPLACIAN, MIN_LAPLACIAN))
    keys = evaluate(
        lambda transfer_power, laplacian: (
            stride * _get_quarter_octave(transfer_power, MIN_TRANSFER_POWER)
            + _get_quarter_octave(laplacian, MIN_LAPLACIAN)
        ),
        *(transfer_power, transform.laplacian),
        out=np.empty(transfer_power.shape, np.intp),
    )
    multiplicity = np.broadcast_to(transform.multiplicity.astype(np.float64), keys.shape)
    count, *totals = (
        np.bincount(keys.ravel(), (multiplicity * values).ravel())
        for values in (1, power, transfer_power, transform.laplacian)
    )
    occupied = np.flatnonzero(count)
    power, transfer_power, laplacian = (total[occupied] / count[occupied] for total in totals)
    count = count[occupied] * sample_count / count.sum()
    transfer_power = np.maximum(transfer_power, MIN_TRANSFER_POWER)
    return BinnedSpectrum(count, power, transfer_power, laplacian, len(transform.shape))


def _needs_taper(blur: BlurOperator) -> bool:
    return blur.boundary == "unknown" or blur.transfer is None


def measure_valid_fraction(blur: BlurOperator, valid_mask: np.ndarray) -> float:
    """Return the fraction of valid pixels, weighted as `compute_binned_spectrum` weights them."""
    fraction = valid_mask.astype(np.float32)
    for length in reversed(blur.frame_shape) if _needs_taper(blur) else ():
        fraction = fraction @ (make_tukey_window(length) ** 2 / length).astype(np.float32)
    return float(fraction.mean())


def compute_binned_spectrum(blur: BlurOperator, images: np.ndarray) -> BinnedSpectrum:
    """Use the blur's own transform where that is exact on the frame, and otherwise a window."""
    if not _needs_taper(blur):
        power = compute_power(blur.transform.forward(images)).mean((0, 1))
        return bin_spectrum(blur.transform, power, blur.transfer_power, images.size)
    transform = FourierTransform(tuple(map(next_fast_len, blur.frame_shape)), images.dtype)
    power = compute_tapered_periodogram(images, transform)
    transfer_power = compute_tapered_transfer_power(blur.psf.values, blur.frame_shape, transform)
    return bin_spectrum(transform, power, transfer_power, images.size)
