"""Halftones and dithering. They look like noise but are content, which the denoiser must keep."""

import numpy as np
from numpy.random import Generator
from PIL import Image

from training.batch_ops import LUMA_WEIGHTS, PEAK

LEVEL_COUNTS = (2, 2, 2, 2, 3, 4, 6)


def _apply_screen(plane: np.ndarray, period: float, angle: float, sharpness: float) -> np.ndarray:
    rows, columns = np.indices(plane.shape)
    phase = (columns + 1j * rows) * np.exp(1j * angle) * 2 * np.pi / period
    thresholds = 0.5 + (np.cos(phase.real) + np.cos(phase.imag)) / 4
    return 0.5 + 0.5 * np.tanh(sharpness * (plane - thresholds))


def _make_clustered_dots(planes: np.ndarray, rng: Generator) -> np.ndarray:
    period, sharpness = rng.uniform(2.5, 10), rng.choice([2, 5, 1000])
    angle = rng.choice([0, np.pi / 4, rng.uniform(0, np.pi)])
    period = max(round(period), 3) if angle == 0 else period
    screened = [
        _apply_screen(plane, period, angle + index * np.pi / 6, sharpness)
        for index, plane in enumerate(planes)
    ]
    modulation = 1 if rng.random() < 0.6 else rng.uniform(0.15, 1)
    return planes + modulation * (screened - planes)


def _make_ordered_dither(planes: np.ndarray, rng: Generator) -> np.ndarray:
    matrix = np.zeros((1, 1))
    for _ in range(rng.integers(1, 4)):
        matrix = np.block([[4 * matrix, 4 * matrix + 2], [4 * matrix + 3, 4 * matrix + 1]])
    thresholds = np.tile((matrix + 0.5) / matrix.size, np.array(planes.shape[1:]) // len(matrix))
    step_count = rng.choice(LEVEL_COUNTS) - 1
    return np.floor(planes * step_count + thresholds) / step_count


def _make_error_diffusion(planes: np.ndarray, rng: Generator) -> np.ndarray:
    levels = np.linspace(0, PEAK, rng.choice(LEVEL_COUNTS)).astype(np.uint8)
    palette = Image.new("P", (1, 1))
    palette.putpalette(levels.repeat(3).tobytes())
    images = (Image.fromarray((PEAK * plane).astype(np.uint8)).convert("RGB") for plane in planes)
    return np.stack([image.quantize(palette=palette).convert("L") for image in images]) / PEAK


METHODS = (_make_clustered_dots, _make_ordered_dither, _make_error_diffusion)


def make_halftone(photograph: np.ndarray, rng: Generator) -> np.ndarray:
    """Render (H, W, 3) in 0..1 by a random method. H and W must be multiples of 8."""
    is_color = rng.random() < 0.3
    planes = np.moveaxis(photograph, -1, 0) if is_color else (photograph @ LUMA_WEIGHTS)[None]
    rendered = METHODS[rng.integers(len(METHODS))](planes.clip(0, 1), rng)
    black, white = (0, 1) if rng.random() < 0.4 else (rng.uniform(0, 0.3), rng.uniform(0.7, 1))
    return np.broadcast_to(black + (white - black) * np.moveaxis(rendered, 0, -1), photograph.shape)
