"""Detection of constant fill of any shape, such as the zeros around a rotated footprint.

Rows and columns are searched for constant runs, and the pixels that follow each run vote on
whether the blur and the noise can have produced its end. The thresholds separate the cases in
tests/engine/preprocessing/test_constant_fill.py.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from restore_cli.engine.core.decisions import log_decision
from restore_cli.engine.core.regions import (
    ArraySource,
    Box,
    get_box_shape,
    iter_strips,
    make_plane_region,
)
from restore_cli.engine.core.transforms import project_onto_axis
from restore_cli.engine.preprocessing.morphology import dilate_within, erode_runs, open_mask
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.engine.psf.kernel import Kernel

MIN_RUN_LENGTH = PROFILE_LENGTH = 8
CORNER_RADIUS = 4  # the tip of a corner has no run of `MIN_RUN_LENGTH`
FILL_HALO = MIN_RUN_LENGTH + CORNER_RADIUS + 1
MIN_LINE_COUNT, MAX_LINE_SPACING = 32, 16
MIN_STEP_RATIO = 3  # of the step to the largest of the next two differences
MAX_EDGE_FRACTION = 0.7  # a PSF that leaves more of an edge's contrast in the step explains it
MIN_VARYING_COUNT, MIN_REVERSAL_COUNT = 3, 2  # among a profile's differences
MIN_VOTE_COUNT, MIN_VOTE_FRACTION = 12, 0.5
# Saturation also ends steeply, so bright fill needs more votes and must reach the frame's edge.
MIN_BRIGHT_VOTE_FRACTION, MIN_EDGE_RUN_COUNT = 0.7, 4
MAX_ABRUPT_FRACTION = 0.75  # of the ramp votes: with fewer abrupt ends, the edge was resampled

type Color = tuple[float, ...]
type PlaneIndex = tuple[int, ...]  # the plane and, in a volume, the depth
type Lines = tuple[np.ndarray, np.ndarray]  # `(channels, lines, pixels)`, and the valid pixels


@dataclass(frozen=True)
class ConstantFill:
    color: Color
    is_resampled: bool  # the pixels next to the fill are blended with it

    def find_pixels(self, pixels: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        """Mark the fill in `(channels, rows, columns)`, but not scattered pixels of its color."""
        color = np.array(self.color, pixels.dtype)[:, None, None]
        is_equal = ((pixels == color) & is_valid).all(0)
        runs = open_mask(is_equal, (1, MIN_RUN_LENGTH)) | open_mask(is_equal, (MIN_RUN_LENGTH, 1))
        return dilate_within(dilate_within(runs, is_equal, CORNER_RADIUS), True, self.is_resampled)


def _explains_step(psf: Kernel, axis: int, width: int) -> bool:
    """Return whether a blurred edge can rise almost entirely within `width` pixels."""
    line_spread = np.convolve(project_onto_axis(psf.values, axis), np.ones(width))
    return bool(line_spread.max() > MAX_EDGE_FRACTION)


def _classify_ends(profiles: np.ndarray, explains_step: list[bool]) -> dict[str, np.ndarray]:
    """`profiles` is `(ends, pixels, channels)`, relative to the color of the run before each."""
    distances, levels = np.abs(profiles).max(2), profiles.sum(2)
    differences, slopes = np.abs(np.diff(profiles, axis=1)).max(2), np.sign(np.diff(levels))
    never_returns = distances.all(1)
    reversal_count = (slopes[:, 1:] * slopes[:, :-1] < 0).sum(1)
    is_noisy = reversal_count >= MIN_REVERSAL_COUNT
    is_varying = np.count_nonzero(differences[:, 1:], 1) >= MIN_VARYING_COUNT
    abrupt, ramp = (
        never_returns
        & (distances[:, index] > MIN_STEP_RATIO * differences[:, index : index + 2].max(1))
        # Without enough blur, only the noise shows that the constant is not a measurement.
        & (is_noisy if is_explained else is_varying)
        for index, is_explained in enumerate(explains_step)
    )
    # Clipping is one-sided, so noise on both sides of the color would not have stopped.
    straddles = never_returns & (levels.min(1) < 0) & (levels.max(1) > 0)
    straddles &= reversal_count > MIN_REVERSAL_COUNT  # ringing has fewer
    return {
        "ends": np.ones(len(profiles), bool),
        "abrupt": abrupt | straddles,
        "ramp": ramp & (not explains_step[1]),
        "bright": levels.max(1) < 0,
    }


def _iter_votes(
    masked_lines: Lines, explains_step: list[bool]
) -> Iterator[tuple[Color, dict[str, int]]]:
    """Count the votes for each color."""
    lines, is_valid = masked_lines
    is_repeated = (lines[..., 1:] == lines[..., :-1]).all(0) & is_valid[:, 1:] & is_valid[:, :-1]
    if not (is_run := erode_runs(is_repeated, MIN_RUN_LENGTH - 1, -1)).any():
        return
    for step in (1, -1):
        ends = is_run[:, ::step][:, :-1] & ~is_repeated[:, ::step][:, MIN_RUN_LENGTH - 1 :]
        line, start = np.nonzero(ends[:, : 1 - PROFILE_LENGTH])
        index = line[:, None], start[:, None] + MIN_RUN_LENGTH + np.arange(-1, PROFILE_LENGTH)
        values = np.moveaxis(lines[..., ::step], 0, -1)[index].astype(float)
        values = values[is_valid[:, ::step][index].all(1)]
        votes = _classify_ends(values[:, 1:] - values[:, :1], explains_step)
        colors = np.ascontiguousarray(values[:, 0] + 0.0)  # so that −0 equals 0 as bytes
        keys = colors.view(f"V{colors.itemsize * len(lines)}").ravel()
        _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
        counts = {name: np.bincount(labels, vote) for name, vote in votes.items()}
        for label, color in enumerate(colors[first].tolist()):
            yield tuple(color), {name: int(count[label]) for name, count in counts.items()}


def _read_lines(image: MaskedImage, plane: PlaneIndex, box: Box, axis: int, spacing: int) -> Lines:
    depth = (slice(z, z + 1) for z in plane[1:])
    region = make_plane_region(plane[0], (*depth, *box))
    shape = (image.shape[1], *get_box_shape(box))

    def select_lines(source: ArraySource) -> np.ndarray:
        return np.ascontiguousarray(source[region].reshape(shape).swapaxes(axis, -1)[:, ::spacing])

    pixels = select_lines(image.pixels)
    if image.mask is None:
        return pixels, np.ones(pixels.shape[1:], bool)
    return pixels, ~select_lines(image.mask).any(0)


def _iter_interior_lines(
    image: MaskedImage, plane: PlaneIndex, axis: int, spacing: int
) -> Iterator[Lines]:
    box = image.content_box[-2:]
    for _, _, rows, columns in iter_strips((1, *image.shape[1:]), box):
        # With this overlap, each run and its profile lie in exactly one strip.
        overlap = MIN_RUN_LENGTH + PROFILE_LENGTH - 1 if axis == -2 else 0
        rows = slice(rows.start, min(rows.stop + overlap, box[0].stop))
        yield _read_lines(image, plane, (rows, columns), axis, spacing)


def _iter_edge_lines(
    image: MaskedImage, plane: PlaneIndex, axis: int, spacing: int
) -> Iterator[Lines]:
    """Yield the lines that start in a run along the frame's edge, extended beyond that edge.

    A thin wedge of fill is too shallow to hold a run across the edge.
    """
    box = list(image.content_box[-2:])
    start, stop, depth = box[axis].start, box[axis].stop, MIN_RUN_LENGTH + PROFILE_LENGTH - 1
    for step, first in ((1, start), (-1, stop - depth)) if stop - start > depth else ():
        box[axis] = slice(first, first + depth)
        pixels, is_valid = _read_lines(image, plane, tuple(box), axis, 1)
        index = (np.arange(1 - MIN_RUN_LENGTH, depth).clip(0) * step) - (step < 0)
        edge = pixels[..., index[0]]
        is_repeated = (edge[:, 1:] == edge[:, :-1]).all(0) & is_valid[1:, index[0]]
        lines = spacing * np.flatnonzero(erode_runs(is_repeated, MIN_RUN_LENGTH - 1, -1)[::spacing])
        yield pixels[:, lines][..., index], is_valid[lines][:, index]


def _collect_votes(
    image: MaskedImage, plane: PlaneIndex, explains_step: dict[int, list[bool]]
) -> dict[Color, Counter[str]]:
    votes = defaultdict[Color, Counter[str]](Counter)
    size = min(get_box_shape(image.content_box[-2:]))
    spacing = int(np.clip(size // MIN_LINE_COUNT, 1, MAX_LINE_SPACING))
    for axis, explains in explains_step.items():
        for lines in _iter_interior_lines(image, plane, axis, spacing):
            for color, counts in _iter_votes(lines, explains):
                votes[color].update(counts)
        for lines in _iter_edge_lines(image, plane, axis, spacing):
            for color, counts in _iter_votes(lines, explains):
                votes[color].update(counts)
            for color, is_valid in zip(lines[0][..., 0].T.tolist(), lines[1][:, 0], strict=True):
                votes[tuple(color)]["on_edge"] += int(is_valid)
    return votes


def _decide_fill(plane: PlaneIndex, color: Color, votes: Counter[str]) -> ConstantFill | None:
    is_bright = 2 * votes["bright"] > votes["ends"]
    is_resampled = not is_bright and votes["abrupt"] < MAX_ABRUPT_FRACTION * votes["ramp"]
    count = votes["ramp" if is_resampled else "abrupt"]
    fraction = MIN_BRIGHT_VOTE_FRACTION if is_bright else MIN_VOTE_FRACTION
    if count < (threshold := max(MIN_VOTE_COUNT, fraction * votes["ends"])):
        return None
    if is_bright and votes["on_edge"] < MIN_EDGE_RUN_COUNT:
        return None
    log_decision(
        "constant fill: %s in plane %s, where %d of %d runs end abruptly; the threshold is %.4g",
        *(color, plane, count, votes["ends"], threshold),
    )
    return ConstantFill(color, is_resampled)


def detect_constant_fills(
    image: MaskedImage, psf: Kernel, saturation: float | None
) -> dict[PlaneIndex, list[ConstantFill]]:
    """Return the fills of each plane that has any."""
    explains_step = {axis: [_explains_step(psf, axis, n) for n in (1, 2)] for axis in (-2, -1)}
    fills = defaultdict(list)
    for plane in product(range(image.shape[0]), *map(range, image.shape[2:-2])):
        for color, votes in _collect_votes(image, plane, explains_step).items():
            is_saturated = saturation is not None and max(color) >= saturation
            if not is_saturated and (fill := _decide_fill(plane, color, votes)):
                fills[plane].append(fill)
    return dict(fills)
