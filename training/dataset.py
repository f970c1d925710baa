"""Clean training images: a bank of RGB tiles in 0..1, and random views of them."""

import math
import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor
from torch.nn import functional

from training import synthetic_images
from training.batch_ops import PEAK, draw_flag, draw_log_uniform, draw_uniform
from training.halftones import make_halftone
from training.scientific_images import make_fluorescence, make_star_field

TILE_SIZE = 2 * synthetic_images.SIZE
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
VALIDATION_INTERVAL = 25  # one photograph in this many is held out
MIN_ZOOM = 0.85
# Generated tiles for each photograph.
GENERAL_RATIOS = {
    synthetic_images.make_dead_leaves: 0.22,
    synthetic_images.make_text: 0.04,
    synthetic_images.make_line_art: 0.04,
    synthetic_images.make_smooth_field: 0.025,
    synthetic_images.make_bar_chart: 0.02,
}
CHART_RATIO, HALFTONE_RATIO, FLUORESCENCE_RATIO, STAR_FIELD_RATIO = 0.15, 0.4, 0.25, 0.17


@dataclass(frozen=True)
class ImageBank:
    """Each field is (tiles, 3, TILE_SIZE, TILE_SIZE)."""

    general: Tensor  # photographs, their half-size copies and generated graphics
    patterns: Tensor  # halftones and charts
    scientific: Tensor
    validation: Tensor

    def to(self, device: torch.device) -> Self:
        return type(self)(*(getattr(self, field.name).to(device) for field in fields(self)))


def _make_mosaic(quarters: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.concatenate(quarters[:2], 1), np.concatenate(quarters[2:], 1)])


def _read_tiles(path: Path) -> list[np.ndarray]:
    with Image.open(path) as file:
        pixels = np.asarray(file.convert("RGB"))
    if min(pixels.shape[:2]) < TILE_SIZE:
        raise ValueError(f"{path} has a side shorter than {TILE_SIZE} pixels")
    starts = (
        np.linspace(0, length - TILE_SIZE, math.ceil(length / TILE_SIZE)).astype(int)
        for length in pixels.shape[:2]
    )
    return [pixels[top:, left:][:TILE_SIZE, :TILE_SIZE] for top, left in product(*starts)]


def _halve(tile: np.ndarray) -> np.ndarray:
    """Downsampling removes the source's own noise and JPEG artifacts, and makes texture finer."""
    return np.asarray(Image.fromarray(tile).resize((TILE_SIZE // 2,) * 2, Image.LANCZOS))


def _make_graphics(rng: Generator, make_quarter: Callable[[Generator], np.ndarray]) -> np.ndarray:
    return _make_mosaic([make_quarter(rng) for _ in range(4)]).clip(0, PEAK) / PEAK


def _make_halftone(rng: Generator, tile: np.ndarray) -> np.ndarray:
    return make_halftone(tile / PEAK, rng)


def _generate_tile(
    rng: Generator, generate: Callable[..., np.ndarray], argument: object
) -> np.ndarray:
    return generate(rng, argument).astype(np.float32)


def _stack(tiles: Sequence[np.ndarray]) -> Tensor:
    batch = torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2)
    return batch if batch.is_floating_point() else batch / PEAK


def load_bank(directory: Path, process_count: int, seed: int) -> ImageBank:
    """Read the photographs in `directory`, and generate other tiles in proportion."""
    paths = sorted(path for path in directory.iterdir() if path.suffix.lower() in SUFFIXES)
    if len(paths) < 2:
        raise ValueError(f"{directory} must hold at least 2 photographs ({', '.join(SUFFIXES)})")
    rng = np.random.default_rng(seed)

    def get_count(ratio: float) -> int:
        return math.ceil(ratio * len(paths))

    with multiprocessing.get_context("fork").Pool(process_count) as pool:

        def generate(jobs: list[tuple]) -> Tensor:
            seeded = [(child, *job) for child, job in zip(rng.spawn(len(jobs)), jobs, strict=True)]
            return _stack(pool.starmap(_generate_tile, seeded, 1))

        photographs = pool.map(_read_tiles, paths)
        validation = [tiles[0] for tiles in photographs[::VALIDATION_INTERVAL]]
        del photographs[::VALIDATION_INTERVAL]
        tiles = [tile for photograph in photographs for tile in photograph]
        halves = pool.map(_halve, tiles)
        mosaics = [_make_mosaic(halves[end - 4 : end]) for end in range(4, len(halves) + 1, 4)]
        graphics = [
            (_make_graphics, make_quarter)
            for make_quarter, ratio in GENERAL_RATIOS.items()
            for _ in range(get_count(ratio))
        ]
        sources = rng.integers(len(tiles), size=get_count(HALFTONE_RATIO))
        patterns = [(_make_halftone, tiles[index]) for index in sources]
        patterns += [(_make_graphics, synthetic_images.make_bar_chart)] * get_count(CHART_RATIO)
        scientific = [(make_star_field, TILE_SIZE)] * get_count(STAR_FIELD_RATIO)
        scientific += [(make_fluorescence, TILE_SIZE)] * get_count(FLUORESCENCE_RATIO)
        general = torch.cat([_stack(tiles + mosaics), generate(graphics)])
        return ImageBank(general, generate(patterns), generate(scientific), _stack(validation))


def draw_views(
    tiles: Tensor, size: int, resampling_probability: float | Tensor, max_zoom: float | Tensor
) -> Tensor:
    """Crop each tile: pixel-exact under a flip and a quarter turn, or rotated and zoomed."""
    is_resampled = draw_flag(tiles, resampling_probability)
    zoom = MIN_ZOOM * (max_zoom / MIN_ZOOM) ** draw_uniform(tiles, 0, 1)
    step = torch.where(is_resampled, 1 / zoom, 1.0)
    quarter_turns = draw_uniform(tiles, 0, 4)
    angle = math.pi / 2 * torch.where(is_resampled, quarter_turns, quarter_turns.floor())
    mirror = 1 - 2 * draw_flag(tiles, 0.5).float()
    offsets = torch.arange(size, device=tiles.device) - (size - 1) / 2
    x, y = offsets[:, None] * step * mirror, offsets[:, None, None] * step
    margin = (TILE_SIZE - size * step) / 2
    center_x, center_y = ((draw_uniform(tiles, -1, 1) * margin).round() for _ in range(2))
    cos, sin = angle.cos(), angle.sin()
    grid = torch.cat([x * cos - y * sin + center_x, x * sin + y * cos + center_y], -1)
    views = functional.grid_sample(tiles, grid * (2 / TILE_SIZE), "bicubic", "reflection", False)
    views = torch.where(draw_flag(tiles, 0.15), views.flip(1), views)
    return torch.where(draw_flag(tiles, 0.15), views.roll(1, 1), views).clamp(min=0)


def adjust_exposure(views: Tensor, probability: float | Tensor) -> Tensor:
    """Apply a random gamma, gain and offset, and clip to 0..1."""
    gamma, gain = draw_log_uniform(views, 0.7, 1.5), draw_log_uniform(views, 0.3, 1.5)
    offset = draw_uniform(views, -0.1, 0.25) * draw_flag(views, 0.5)
    adjusted = views**gamma * gain + offset
    return torch.where(draw_flag(views, probability), adjusted, views).clamp(0, 1)
