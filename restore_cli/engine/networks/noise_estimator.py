"""The noise estimator: a network that pools features over a sample of an image."""

from itertools import product
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from restore_cli.engine.core.filters import measure_density
from restore_cli.engine.core.parallel import map_parallel
from restore_cli.engine.networks.features import (
    RGB_CHANNEL_COUNT,
    compute_gradients,
    get_channel_groups,
)
from restore_cli.engine.networks.ncnn_runtime import InferenceSession
from restore_cli.engine.networks.noise_descriptor import CHROMA_BANDS, NoiseDescriptor
from restore_cli.engine.networks.registry import NetworkSpec, load_spec

MAX_SAMPLE_PIXELS = 300_000
GATE_COUNT = 4  # each gate weights the positions for its own group of features
MIN_GATE = 1e-4
# Positions that touch an invalid pixel are used only if fewer than this fraction touch none.
MIN_INTACT_FRACTION = 0.2
GOLDEN_RATIO = (1 + 5**0.5) / 2

type Window = tuple[int, slice, slice, slice]


def _split_axis(length: int, max_size: int) -> list[slice]:
    count = ceil(length / max_size)
    size = length // count
    return [slice(index * size, (index + 1) * size) for index in range(count)]


def _choose_windows(is_valid: np.ndarray, spec: NetworkSpec) -> list[Window]:
    """Spread up to `MAX_SAMPLE_PIXELS` of windows over the parts that have valid pixels."""
    plane_count, channel_count, *lengths = is_valid.shape
    spans = [_split_axis(length, spec.tile_size) for length in lengths]
    windows = list(product(range(plane_count), get_channel_groups(channel_count), *spans))
    height, width = (max(first.stop, spec.receptive_field) for first, *_ in spans)
    # A low-discrepancy order does not alias with the rows of windows.
    order = np.argsort(np.arange(len(windows)) * GOLDEN_RATIO % 1)
    chosen: list[Window] = []
    for index in order:
        if is_valid[windows[index]].any():
            chosen.append(windows[index])
        if (len(chosen) + 1) * height * width > MAX_SAMPLE_PIXELS:
            break
    return chosen


def _compute_valid_gradients(
    image: np.ndarray, is_valid: np.ndarray, min_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients, zero where they touch an invalid pixel, and the mask of the others."""
    padding = [(0, 0), *((0, max(min_size - length, 0)) for length in image.shape[1:])]
    marked = np.where(is_valid & np.isfinite(image), image, np.float32(np.nan))
    gradients = compute_gradients(np.pad(marked, padding, "reflect"))
    is_finite = np.isfinite(gradients)
    gradients[~is_finite] = 0
    return gradients, is_finite[::RGB_CHANNEL_COUNT]


def _compute_position_weights(masks: list[np.ndarray], spec: NetworkSpec) -> np.ndarray:
    """Return the pooling weight of each output position, from the validity of the gradients."""
    field, stride = spec.receptive_field, spec.stride
    fractions = np.mean(masks, 1, dtype=np.float32)
    for axis in (1, 2):
        windows = sliding_window_view(fractions, field, axis)
        fractions = windows.take(range(0, windows.shape[axis], stride), axis).mean(-1)
    fractions = fractions.ravel()
    is_intact = fractions == 1
    if not fractions.any():  # the only valid pixels lie beyond the last position
        return np.ones_like(is_intact)
    if is_intact.sum() >= MIN_INTACT_FRACTION * np.count_nonzero(fractions):
        return is_intact
    # Training covers scattered invalid pixels, whose gradients are zero.
    return fractions >= np.median(fractions[fractions > 0])


def _pool_features(maps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average `maps`, `(channels, positions)`, with the gates that they contain."""
    groups = maps.reshape(GATE_COUNT, -1, len(weights)).astype(float)
    gates = (0.5 + 0.5 * np.tanh(groups[:, :1] / 2) + MIN_GATE) * weights
    return ((gates * groups[:, 1:]).sum(-1) / gates.sum(-1)).ravel()


def _apply_head(features: np.ndarray, parameters: dict[str, np.ndarray]) -> np.ndarray:
    hidden = np.maximum(parameters["hidden.weight"] @ features + parameters["hidden.bias"], 0)
    return parameters["output.weight"] @ hidden + parameters["output.bias"]


def estimate_noise_descriptor(
    sample: np.ndarray, valid_mask: np.ndarray | None = None
) -> NoiseDescriptor:
    """Estimate one descriptor for all of `sample`, from at most `MAX_SAMPLE_PIXELS` of it.

    Parameters
    ----------
    sample : numpy.ndarray
        Float32 `(planes, channels, rows, columns)`, sharp or blurred. Three channels are RGB. Any
        other count is pooled like planes. Sides under 56 pixels are extended by reflection.
    valid_mask : numpy.ndarray, optional
        True where a pixel may be used. It must broadcast to `sample`. Non-finite pixels are always
        invalid.

    Returns
    -------
    NoiseDescriptor
        In the units of `sample`. Its scale is 0 if no two adjacent valid pixels differ in luma.
    """
    spec = load_spec("noise_estimator")
    is_valid = np.broadcast_to(True if valid_mask is None else valid_mask, sample.shape)
    pairs = [
        _compute_valid_gradients(sample[window], is_valid[window], spec.receptive_field)
        for window in _choose_windows(is_valid, spec)
    ]
    gradients, masks = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    root_sum = sum(np.sqrt(np.abs(g[::RGB_CHANNEL_COUNT])).sum(dtype=float) for g in gradients)
    if root_sum == 0:
        return NoiseDescriptor(0.0)
    weights = _compute_position_weights(masks, spec)
    gradient_scale = float(root_sum / np.count_nonzero(masks)) ** 2

    session = InferenceSession()

    def compute_maps(values: np.ndarray) -> np.ndarray:
        maps = session.run_model(spec.get_model_stem(), np.arcsinh(values / gradient_scale))
        return maps.reshape(len(maps), -1)

    maps = np.hstack(
        map_parallel(compute_maps, gradients, sum(values.size for values in gradients))
    )
    is_color = sample.shape[1] == RGB_CHANNEL_COUNT
    pooled = _pool_features(maps, weights)
    vector = _apply_head(np.append(pooled, is_color), spec.parameters)
    vector[CHROMA_BANDS] *= is_color
    # Gradients across missing pixels are zero, which dilutes the noise that the network sees.
    dilution = measure_density(is_valid & np.isfinite(sample)) ** 0.5
    return NoiseDescriptor.from_vector(vector).scale_by(gradient_scale / dilution)
