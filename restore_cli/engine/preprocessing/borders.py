"""Detection of constant borders, such as a letterbox, which the blur never affected.

Benchmark for the thresholds: `robustness`.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from restore_cli.engine.core.regions import Box, make_full_box, space_windows
from restore_cli.engine.preprocessing.patches import MaskedImage

PROFILE_COUNT, PROFILE_WIDTH = 8, 6  # the strips that are read across the image
MAX_BORDER_FRACTION = 0.45  # of the size, on each side
MIN_LINE_COUNT = 12
INTERIOR_WINDOW = 7  # lines
MIN_STEP_TO_INTERIOR_RATIO, MIN_STEP_TO_VARIATION_RATIO = 3, 4
MAX_EXACT_BORDER_WIDTH = 3  # so few lines of background can be nearly constant by chance
# Shorter lines, such as the single pixels of a 1-D image, pass the test by chance. Their border
# must be exactly constant, and hold MIN_EXACT_BORDER_PIXELS.
MIN_LINE_LENGTH, MIN_EXACT_BORDER_PIXELS = 8, 16


def _measure_border_width(lines: np.ndarray, line_length: int) -> int:
    """`lines[i]` is the i-th line from an edge. A border is constant, and ends in a step that is
    far larger than the differences just inside it. `line_length` is in pixels of the image."""
    if len(lines) < MIN_LINE_COUNT:
        return 0
    differences = np.sort(np.nan_to_num(np.abs(np.diff(lines, axis=0))))
    steps = differences[:, 3 * differences.shape[1] // 5]  # most of the line must take the step
    edge_median = np.sort(lines[0])[lines.shape[1] // 2]
    variation = np.maximum.accumulate(np.nan_to_num(np.abs(lines - edge_median)).mean(1))
    windows = sliding_window_view(differences.mean(1)[2:], INTERIOR_WINDOW)
    interior = np.sort(windows)[:, INTERIOR_WINDOW // 2]
    exceeds_interior = steps[: len(interior)] > MIN_STEP_TO_INTERIOR_RATIO * interior
    exceeds_variation = (steps > MIN_STEP_TO_VARIATION_RATIO * variation[:-1])[: len(interior)]
    is_end = exceeds_interior & exceeds_variation & (interior > 0)
    is_end[:MAX_EXACT_BORDER_WIDTH] &= variation[:MAX_EXACT_BORDER_WIDTH] == 0
    if line_length < MIN_LINE_LENGTH:
        pixel_counts = line_length * np.arange(1, len(is_end) + 1)
        is_end &= (variation[: len(is_end)] == 0) & (pixel_counts >= MIN_EXACT_BORDER_PIXELS)
    if not is_end.any():
        return 0
    last = int(is_end.argmax())
    is_resampled = steps[last + 1] > MIN_STEP_TO_INTERIOR_RATIO * interior[last]
    return last + 1 + int(is_resampled)  # resampling spreads the step over one more line


def _read_profiles(
    image: MaskedImage, plane_index: tuple[int, ...], axis: int, other_axis: int
) -> np.ndarray:
    """Read strips along `axis` from one plane and depth, with NaN at invalid samples."""
    plane, *depth = (slice(index, index + 1) for index in plane_index)
    length = image.shape[other_axis]
    profiles, width = [], min(PROFILE_WIDTH, length)
    for start in space_windows(length, min(PROFILE_COUNT, length // width), width):
        region = [plane, slice(None), *depth, slice(None), slice(None)]
        region[other_axis] = slice(start, start + width)
        patches = image.read([tuple(region)])
        strip = patches.pixels.astype(np.float64)
        if patches.mask is not None:
            strip[patches.mask] = np.nan
        profiles.append(np.moveaxis(strip, axis, 0).reshape(image.shape[axis], -1))
    return np.concatenate(profiles, 1)


def detect_content_box(image: MaskedImage) -> Box:
    """Return the box inside the constant borders that all planes share."""
    box = list(make_full_box(image.shape[2:]))
    for axis, other_axis in ((-2, -1), (-1, -2)):
        length, widths = image.shape[axis], None
        for plane_index in np.ndindex(image.shape[0], *image.shape[2:-2]):
            lines = _read_profiles(image, plane_index, axis, other_axis)
            if not (np.abs(np.diff(lines, axis=0)) > 0).any():  # a blank plane shows no border
                continue
            limit = int(MAX_BORDER_FRACTION * length)
            ends = lines[:limit], lines[::-1][:limit]
            measured = [_measure_border_width(end, image.shape[other_axis]) for end in ends]
            if not any(widths := list(map(min, measured, widths or measured, strict=True))):
                break
        before, after = widths or (0, 0)
        box[axis] = slice(before, length - after)
    return tuple(box)
