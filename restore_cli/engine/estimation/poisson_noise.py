"""Signal-dependent noise: its variance against the intensity, the test for it, and its fit.

Units are normalized. Benchmarks for the constants: `noise` and `stars`.
"""

from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from restore_cli.engine.core.decisions import exceeds_threshold
from restore_cli.engine.model.noise import PoissonGaussianNoise

WINDOW_SIZE = 7
SCREENING_POSITIONS, MAX_POSITIONS = 5_000, 300_000
# The bins hold equal fractions of the dark pixels, then ever smaller ones of the few bright ones.
BIN_QUANTILES = np.concatenate([np.arange(0.1, 0.8, 0.1), 1 - 0.2 * 0.5 ** np.arange(10)])
MIN_BIN_COUNT, MIN_VALID_FRACTION = 100, 0.1
CLIPPING_RATIO, CLIPPED_VARIANCE, CLIPPING_ROUNDS = 9, 0.965, 3  # 3σ, and what it leaves of σ²
MAX_DARK_BIN_COUNT, MAX_DARK_RANGE = 3, 2  # bins within this many σ are the same background
MIN_RISE, RISE_SIGNIFICANCE = 1.2, 8
MAX_COARSE_TO_FINE_RATIO = 1.3  # image detail and correlated noise have more
SLOPE_QUANTILE, MAX_SLOPE_RATIO = 0.4, 1.3
MIN_BACKGROUND_SNR = 10  # assumed when no bin shows the gain
MAX_DARK_VARIANCE_ERROR = 1.5
MIN_PHOTON_VARIANCE = 3 / 8  # Anscombe's offset, which bounds the weights of empty pixels
# Detection needs this range of variances, in this many bins that agree on the slope.
MIN_SCREENING_RATIO, MIN_VARIANCE_RATIO = 1.6, 2.0
MIN_INLIER_COUNT, MIN_INLIER_FRACTION, MAX_INLIER_ERROR = 3, 0.75, 2
MODEL_ERROR, SAMPLING_ERROR = 0.06, 3  # in log variance; the second over the root of the count


@dataclass(frozen=True, eq=False)
class VarianceCurve:
    """For each bin of intensity, darkest first, the variance in the two highest frequency bands."""

    intensity: np.ndarray
    count: np.ndarray
    fine: np.ndarray
    coarse: np.ndarray

    @property
    def dark_bins(self) -> slice:
        last = MAX_DARK_BIN_COUNT - 1
        if len(self.count) <= MAX_DARK_BIN_COUNT:
            return slice(1)
        is_uniform = self.intensity[last] - self.intensity[0] < MAX_DARK_RANGE * self.fine[0] ** 0.5
        return slice(MAX_DARK_BIN_COUNT if is_uniform else 1)

    @property
    def dark_intensity(self) -> float:
        return float(self.intensity[self.dark_bins].mean())

    @property
    def dark_variance(self) -> float:
        return float(self.coarse[self.dark_bins].mean())

    @property
    def is_background_correlated(self) -> bool:
        fine = self.fine[self.dark_bins].mean()
        return bool(fine > 0 and self.dark_variance > MAX_COARSE_TO_FINE_RATIO * fine)

    @property
    def exceeds_dark_variance(self) -> np.ndarray:
        threshold = self.dark_variance * (MIN_RISE + RISE_SIGNIFICANCE / self.count**0.5)
        return (self.fine > threshold) & (self.intensity > self.dark_intensity)

    def compute_slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the noise-dominated bins, and their slopes from the background."""
        is_noise_dominated = self.coarse < MAX_COARSE_TO_FINE_RATIO * self.fine
        bins = np.flatnonzero(self.exceeds_dark_variance & is_noise_dominated)
        rise = self.fine[bins] - self.dark_variance
        return bins, rise / (self.intensity[bins] - self.dark_intensity)

    @cached_property
    def significant_slope(self) -> float | None:
        """The slope of a line that enough bins follow, over a large enough range of variances."""
        bins, slopes = self.compute_slopes()
        if bins.size < MIN_INLIER_COUNT:
            return None
        errors = np.hypot(MODEL_ERROR, SAMPLING_ERROR / self.count[bins] ** 0.5)
        weights = ((1 - self.dark_variance / self.fine[bins]) / errors) ** 2
        slope = float(np.quantile(slopes, 0.5, weights=weights, method="inverted_cdf"))
        expected = self.dark_variance + slope * (self.intensity[bins] - self.dark_intensity)
        is_inlier = np.abs(np.log(self.fine[bins] / expected)) < MAX_INLIER_ERROR * errors
        min_count = max(MIN_INLIER_COUNT, np.ceil(MIN_INLIER_FRACTION * bins.size))
        ratio = expected[is_inlier].max() / max(self.dark_variance, 1e-30)
        is_significant = exceeds_threshold(
            "photon noise: bins on one line", is_inlier.sum(), min_count - 1
        ) and exceeds_threshold("photon noise: their range of variances", ratio, MIN_VARIANCE_RATIO)
        return slope if is_significant else None


def _make_filters(size: int) -> np.ndarray:
    """Return the taps for the intensity, two differences of unit gain, and the window's mean."""
    if size == 1:
        return np.ones((4, 1), np.float32)
    differences = [
        np.pad([(-1) ** k * comb(order, k) for k in range(order + 1)], (size - 1 - order) // 2)
        / comb(2 * order, order) ** 0.5
        for order in (size - 1, size - 3)
    ]
    # A difference's variance is that of the pixels, weighted by its squared taps.
    return np.array([differences[0] ** 2, *differences, np.full(size, 1 / size)], np.float32)


def _filter_at_stride(image: np.ndarray, filter_index: int, stride: int) -> np.ndarray:
    for _ in range(2):
        size = WINDOW_SIZE if image.shape[-2] > WINDOW_SIZE + 1 else 1
        windows = sliding_window_view(image, size, -2)[..., :: stride if size > 1 else 1, :, :]
        image = np.einsum("...w,w", windows, _make_filters(size)[filter_index]).swapaxes(-1, -2)
    return image.ravel()


def _compute_clipped_variance(details: np.ndarray, excess: np.ndarray) -> float:
    """Reject edges. `excess` is the intensity above the minimum: sparse counts scale with it."""
    squares = np.square(details, dtype=float)
    ratios, variance = CLIPPING_RATIO * np.maximum(excess / (excess.mean() or 1), 1), squares.mean()
    for _ in range(CLIPPING_ROUNDS):
        variance = squares[squares <= ratios * variance].mean()
    return float(variance / CLIPPED_VARIANCE)


def measure_variance_curve(
    image: np.ndarray, valid_mask: np.ndarray | None, position_count: int = MAX_POSITIONS
) -> VarianceCurve:
    """Measure `(planes, channels, *spatial)` at about `position_count` evenly spaced windows."""
    stride = max(round((image.size / position_count) ** 0.5), 1)
    intensity, *details = (_filter_at_stride(image, index, stride) for index in range(3))
    order = np.argsort(intensity)
    if valid_mask is not None:
        is_valid = _filter_at_stride((~valid_mask).astype(np.float32), 3, stride) == 0
        order = order[is_valid[order]] if is_valid.mean() > MIN_VALID_FRACTION else order
    min_count = min(MIN_BIN_COUNT, len(order) // 10 or 1)
    bins = np.split(order, (BIN_QUANTILES * len(order)).astype(int))
    excess, rows = intensity - intensity[order[0]], []
    for indices in (indices for indices in bins if len(indices) >= min_count):
        variances = (_compute_clipped_variance(band[indices], excess[indices]) for band in details)
        rows.append((intensity[indices].mean(), len(indices), *variances))
    return VarianceCurve(*np.array(rows, float).T)


def may_depend_on_signal(image: np.ndarray, valid_mask: np.ndarray | None) -> bool:
    """Screen a few windows, which rules out most images at little cost."""
    curve = measure_variance_curve(image, valid_mask, SCREENING_POSITIONS)
    ratio = curve.fine[-MAX_DARK_BIN_COUNT:].max() / max(curve.fine[curve.dark_bins].mean(), 1e-30)
    return exceeds_threshold("photon noise: bright over dark variance", ratio, MIN_SCREENING_RATIO)


def _estimate_gain(curve: VarianceCurve, zero: float, dark_variance: float) -> float:
    if curve.significant_slope is not None:
        return 1 / curve.significant_slope
    _, slopes = curve.compute_slopes()
    if slopes.size:  # slopes that increase with the intensity come from sharp sources
        return 1 / float(min(np.quantile(slopes, SLOPE_QUANTILE), MAX_SLOPE_RATIO * slopes[0]))
    # No bin shows the gain, so the background's noise is attributed to photons.
    intensity = max(curve.dark_intensity - zero, MIN_BACKGROUND_SNR * dark_variance**0.5)
    if not curve.exceeds_dark_variance.any():
        intensity = max(intensity, curve.intensity[-1] - curve.dark_intensity)
    return float(intensity / dark_variance)


def fit_poisson_gaussian_noise(
    curve: VarianceCurve,
    zero: float,
    read_sigma: float | None = None,
    gain: float | None = None,
    offset: float | None = None,
) -> PoissonGaussianNoise:
    """Estimate the parameters that are not given. `zero` is the file's value 0.

    The data determines only read_sigma² − offset/gain. So the offset is `zero` where that is
    consistent, and otherwise the value at which the variance would vanish.
    """
    dark, dark_variance = curve.dark_intensity, max(curve.dark_variance, 1e-10)
    origin = zero if offset is None else offset
    gain = gain or _estimate_gain(curve, origin, dark_variance)
    photon_variance = (dark - origin) / gain
    if read_sigma is None:
        read_sigma = float(np.sqrt(max(dark_variance - max(photon_variance, 0), 0)))
    floor = MIN_PHOTON_VARIANCE / gain**2
    predicted = max(read_sigma**2 + photon_variance, floor)
    error = abs(np.log(predicted / max(dark_variance, floor)))
    if offset is None and (error > np.log(MAX_DARK_VARIANCE_ERROR) or dark < zero):
        origin = dark - gain * (dark_variance - read_sigma**2)
    return PoissonGaussianNoise(read_sigma, gain, origin, max(dark_variance, read_sigma**2, floor))
