"""A smooth estimate of the background, such as the sky."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from restore_cli.engine.core.filters import inpaint_missing
from restore_cli.engine.core.regions import (
    PadMode,
    Region,
    make_full_box,
    make_plane_region,
    make_region,
    map_padded_indices,
    split,
)
from restore_cli.engine.preprocessing.patches import MaskedImage

QUARTILE_DEVIATION = 0.6745  # standard deviations from the first quartile of noise to its mean


@dataclass(frozen=True, eq=False)
class BackgroundMap:
    """The first quartile in each cell of a coarse grid. A volume has one map for all depths."""

    levels: np.ndarray  # (planes, channels, cell rows, cell columns)
    frame_shape: tuple[int, ...]
    pad_mode: PadMode | None  # how a region continues beyond the frame, if it may

    @classmethod
    def from_image(
        cls, image: MaskedImage, cell_size: int, pad_mode: PadMode | None = None
    ) -> BackgroundMap:
        frame_shape, depth = image.shape[-2:], make_full_box(image.shape[2:-2])
        rows, columns = (split(length, ceil(length / cell_size)) for length in frame_shape)
        levels = np.empty((*image.shape[:2], len(rows), len(columns)))
        in_rows, in_columns = (
            np.isin(np.arange(length), range(part.start, part.stop), kind="table")
            for length, part in zip(frame_shape, image.content_box[-2:], strict=True)
        )
        for plane, row in np.ndindex(image.shape[0], len(rows)):
            patches = image.read([make_plane_region(plane, (*depth, rows[row], slice(None)))])
            is_valid = np.isfinite(patches.pixels) & (patches.mask is None or ~patches.mask)
            is_valid &= in_rows[rows[row], None] & in_columns  # a constant border is no background
            strip = np.where(is_valid, patches.pixels, np.inf)[0]
            for column, part in enumerate(columns):
                values = np.sort(strip[..., part].reshape(len(strip), -1))
                ranks = is_valid[..., part].reshape(len(strip), -1).sum(1) // 4
                levels[plane, :, row, column] = values[np.arange(len(strip)), ranks]
        return cls(inpaint_missing(levels, np.isfinite(levels)), frame_shape, pad_mode)

    def evaluate(self, region: Region) -> np.ndarray:
        """Interpolate bilinearly between the centers of the cells."""
        levels = self.levels[region[:2]]
        for axis in (-2, -1):
            cell_count, length = levels.shape[axis], self.frame_shape[axis]
            indices = np.arange(region[axis].start, region[axis].stop)
            if self.pad_mode is not None:
                indices = map_padded_indices(indices, length, self.pad_mode)
            coordinates = (indices + 0.5) * cell_count / length - 0.5
            lower = np.clip(coordinates.astype(int), 0, max(cell_count - 2, 0))
            fraction = (coordinates - lower).reshape(-1, *[1] * (-axis - 1))
            low, high = levels.take(lower, axis), levels.take(lower + 1, axis, mode="clip")
            levels = low + fraction * (high - low)
        return np.expand_dims(levels, tuple(range(2, len(region) - 2)))


def subtract_background(image: np.ndarray, cell_size: int) -> np.ndarray:
    """Subtract the background from `(planes, channels, rows, columns)`."""
    background = BackgroundMap.from_image(MaskedImage(image), cell_size)
    return image - background.evaluate(make_region(make_full_box(image.shape[2:])))
