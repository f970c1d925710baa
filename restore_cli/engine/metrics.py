"""MSE, PSNR, SSIM (Wang et al. 2004) and ISNR against a reference."""

from dataclasses import dataclass
from math import inf, log10, prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from restore_cli.engine.core.blockwise import BLOCK_SAMPLES
from restore_cli.engine.core.parallel import map_parallel
from restore_cli.engine.core.raster import Raster
from restore_cli.engine.core.regions import ArraySource, Region, iter_strips
from restore_cli.engine.preprocessing.validity import make_declared_mask
from restore_cli.errors import RestoreError, format_option

SSIM_RADIUS, SSIM_SIGMA = 5, 1.5
SSIM_WINDOW = np.exp(-0.5 * (np.arange(-SSIM_RADIUS, SSIM_RADIUS + 1) / SSIM_SIGMA) ** 2)
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2
MIN_CROP_CORRELATION = 0.15  # with a reference that is over 1.5 times as large


@dataclass(frozen=True)
class Score:
    """The similarity of an image to a reference.

    Attributes
    ----------
    mse : float
        The mean squared error, over the samples that are valid in both: finite, and not nodata,
        masked or transparent.
    psnr, isnr : float
        In dB. `isnr` is the gain over the observed image, and `None` without one.
    ssim : float
    notes : tuple of str
        Says if the reference was cropped.
    """

    mse: float
    psnr: float
    ssim: float
    isnr: float | None = None
    notes: tuple[str, ...] = ()


def compute_decibels(signal: float, noise: float) -> float:
    return inf if noise == 0 else -inf if signal == 0 else 10 * log10(signal / noise)


def _compute_local_mean(values: np.ndarray) -> np.ndarray:
    for axis in (-2, -1):  # SciPy has this filter, but takes longer to import than to run
        windows = sliding_window_view(values, len(SSIM_WINDOW), axis)
        values = np.einsum("...w,w", windows, SSIM_WINDOW / SSIM_WINDOW.sum())
    return values


def _compute_ssim_map(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For planes whose peak is one, wherever a whole window fits."""
    a, b = _compute_local_mean(left), _compute_local_mean(right)
    squared_means = a * a + b * b
    luminance = (2 * a * b + SSIM_C1) / (squared_means + SSIM_C1)
    variances = _compute_local_mean(left * left + right * right) - squared_means
    covariance = _compute_local_mean(left * right) - a * b
    return luminance * (2 * covariance + SSIM_C2) / (variances + SSIM_C2)


def _read_valid(source: ArraySource, mask: ArraySource, region: Region) -> np.ndarray:
    """Return float64 values, with NaN at the invalid samples."""
    values = source[region].astype(float)
    values[mask[region]] = np.nan
    return values


class ImageComparison:
    """An image against a reference that may be larger by the margin that a crop removed."""

    def __init__(self, image: Raster, reference: Raster, border: int = 0) -> None:
        self.image, self.reference = image.to_canonical_view(), reference.to_canonical_view()
        self.image_mask, self.reference_mask = map(make_declared_mask, (image, reference))
        self.margins = [reference.get_length(name) - image.get_length(name) for name in "zyx"]
        depth = self.margins[0] if image.get_length("t") == reference.get_length("t") == 1 else 0
        plane_count, channel_count, *frame_shape = self.image.shape
        has_same_layout = self.reference.shape[:2] == (plane_count + depth, channel_count)
        is_contained = has_same_layout and min(self.margins) >= 0
        self.margins[0] = depth
        if not is_contained or not self._is_crop():
            raise RestoreError(
                f"the shapes {image.pixels.shape} and {reference.pixels.shape} do not match; the "
                f"reference may only be larger by the margin of {format_option('boundary', 'crop')}"
            )
        if 2 * border >= min(frame_shape):
            raise RestoreError(
                f"{format_option('border', border)} leaves no pixels "
                f"of the shape {image.pixels.shape}"
            )
        self.box = tuple(slice(border, length - border) for length in frame_shape)

    def _is_crop(self) -> bool:
        """Accept a wide margin only if the images are correlated."""
        if np.all(2 * np.array(self.margins[1:]) < self.image.shape[2:]):
            return True
        left, right = map(np.nan_to_num, self._read_pair(next(iter_strips(self.image.shape))))
        covariance = np.mean((left - left.mean()) * (right - right.mean()))
        return bool(covariance > MIN_CROP_CORRELATION * left.std() * right.std())

    def _read_pair(self, region: Region) -> tuple[np.ndarray, np.ndarray]:
        plane, rows, columns = (
            slice(part.start + margin // 2, part.stop + margin // 2)
            for part, margin in zip((region[0], *region[2:]), self.margins, strict=True)
        )
        return (
            _read_valid(self.image, self.image_mask, region),
            _read_valid(self.reference, self.reference_mask, (plane, region[1], rows, columns)),
        )

    def infer_peak(self) -> float:
        dtype = self.reference.dtype
        if dtype.kind in "iu":
            return float(np.iinfo(dtype).max) - float(np.iinfo(dtype).min)
        regions = iter_strips(self.reference.shape)
        strips = (_read_valid(self.reference, self.reference_mask, region) for region in regions)
        return abs(max(float(s.max(where=np.isfinite(s), initial=-inf)) for s in strips)) or 1.0

    def compute_mse(self) -> float:
        total = count = 0.0
        for region in iter_strips(self.image.shape, self.box):
            with np.errstate(invalid="ignore"):
                errors = np.subtract(*self._read_pair(region))
            errors = errors[np.isfinite(errors)]
            total, count = total + float(np.sum(errors**2)), count + errors.size
        if not count:
            raise RestoreError("no pixel is finite and valid in both the image and the reference")
        return total / count

    def compute_ssim(self, peak: float) -> float:
        """Average over whole windows. An axis that is too short for one is padded."""
        halos = [SSIM_RADIUS * (part.stop - part.start > 2 * SSIM_RADIUS) for part in self.box]
        inner = tuple(slice(p.start + h, p.stop - h) for p, h in zip(self.box, halos, strict=True))
        padding = [(0, 0), (0, 0), *((SSIM_RADIUS - halo,) * 2 for halo in halos)]

        def sum_strip(region: Region) -> tuple[float, int]:
            box = (slice(p.start - h, p.stop + h) for p, h in zip(region[2:], halos, strict=True))
            pair = self._read_pair((*region[:2], *box))
            with np.errstate(invalid="ignore"):
                values = _compute_ssim_map(*(np.pad(a / peak, padding, "symmetric") for a in pair))
            return float(np.nansum(values)), int(np.count_nonzero(~np.isnan(values)))

        shape = self.image.shape
        strip_samples = max(2 * BLOCK_SAMPLES, 8 * SSIM_RADIUS * shape[1] * shape[-1])
        regions = list(iter_strips(shape, inner, strip_samples))
        total, count = np.sum(map_parallel(sum_strip, regions, prod(shape)), 0)
        return float(total / count) if count else np.nan

    def compute_score(
        self, observed: ImageComparison | None = None, peak: float | None = None
    ) -> Score:
        peak, mse = peak or self.infer_peak(), self.compute_mse()
        isnr = None if observed is None else compute_decibels(observed.compute_mse(), mse)
        shape = "×".join(map(str, self.image.shape[2:]))
        notes = (f"the reference was cropped to its central {shape}",) if any(self.margins) else ()
        return Score(mse, compute_decibels(peak**2, mse), self.compute_ssim(peak), isnr, notes)
