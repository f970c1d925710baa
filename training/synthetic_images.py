"""Generated images that widen a small set of photographs: (SIZE, SIZE, 3) in 0..255."""

import string
from pathlib import Path

import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

SIZE = 256
FONTS = sorted(
    path
    for path in Path(matplotlib.get_data_path(), "fonts", "ttf").glob("*.ttf")
    if path.stem.startswith(("DejaVu", "STIXGeneral", "cmr", "cmss")) and "Display" not in path.stem
)


def _sample_color(rng: Generator) -> np.ndarray:
    return np.clip(rng.uniform(0, 255) + rng.normal(0, rng.uniform(0, 50), 3), 0, 255)


def _sample_text_colors(rng: Generator) -> list[tuple[int, ...]]:
    if rng.random() < 0.5:
        pair = [_sample_color(rng), _sample_color(rng)]
    else:
        pair = [np.full(3, rng.uniform(0, 50)), np.full(3, rng.uniform(205, 255))]
    return [tuple(int(level) for level in color) for color in pair]


def _downsample(large: np.ndarray, rng: Generator) -> np.ndarray:
    """Halve a supersampled image, after a random optical blur."""
    blur_sigma = rng.uniform(0, 1.4)
    blurred = ndimage.gaussian_filter(large.astype(np.float32), (blur_sigma, blur_sigma, 0))
    return blurred.reshape(SIZE, 2, SIZE, 2, 3).mean((1, 3))


def make_dead_leaves(rng: Generator) -> np.ndarray:
    """Overlapping shapes of every size: plain, shaded or striped like cloth."""
    canvas_size = 2 * SIZE
    canvas = np.zeros((canvas_size, canvas_size, 3), np.float32) + _sample_color(rng)
    min_radius, stripe_probability = rng.uniform(10, 50), rng.uniform(0, 0.7)
    for radius in np.minimum(
        min_radius * rng.random(int(2e4 / min_radius**1.5)) ** -0.6, canvas_size / 2
    ):
        row, column = rng.integers(canvas_size, size=2)
        extent = int(1.5 * radius)
        rows = slice(max(row - extent, 0), min(row + extent, canvas_size))
        columns = slice(max(column - extent, 0), min(column + extent, canvas_size))
        y, x = np.ogrid[rows, columns]
        rotated = ((x - column) + 1j * (y - row)) * np.exp(1j * rng.uniform(0, np.pi))
        along, across = rotated.real / radius, rotated.imag / radius / rng.uniform(0.15, 1)
        is_ellipse = rng.random() < 0.5
        distance = np.hypot(along, across) if is_ellipse else np.maximum(abs(along), abs(across))
        shade = rng.normal(0, 15) * along
        if rng.random() < stripe_probability:
            bend = rng.normal(0, 0.15, 2)
            phase = (along + bend[0] * across**2 + bend[1] * along**2) * radius
            if rng.random() < 0.5:
                phase = phase * np.cos(bend[0] * 9) + rotated.imag * np.sin(bend[0] * 9)
            wave = np.sin(2 * np.pi * phase / np.exp(rng.uniform(1.6, 3.2)))
            shade = shade + rng.uniform(5, 60) * np.tanh(wave * rng.uniform(0.7, 3))
        inside = distance < 1
        canvas[rows, columns][inside] = _sample_color(rng) + shade[inside, None]
    return _downsample(canvas, rng)


def make_text(rng: Generator) -> np.ndarray:
    foreground, background = _sample_text_colors(rng)
    canvas = Image.new("RGB", (SIZE, SIZE), background)
    draw = ImageDraw.Draw(canvas)
    draw.fontmode = "L" if rng.random() < 0.8 else "1"
    letters = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 24)
    top = 0
    while top < SIZE:
        size = int(np.exp(rng.uniform(2.2, 3.7)))
        font = ImageFont.truetype(FONTS[rng.integers(len(FONTS))], size)
        draw.text((0, top), "".join(rng.choice(letters, 70)), fill=foreground, font=font)
        top += int(size * rng.uniform(1.1, 2))
    return np.asarray(canvas, np.float32)


def make_line_art(rng: Generator) -> np.ndarray:
    foreground, background = _sample_text_colors(rng)
    zoom = int(rng.choice([1, 2]))
    canvas = Image.new("RGB", (zoom * SIZE, zoom * SIZE), background)
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(8, 50)):
        corners = rng.integers(-20, zoom * SIZE + 20, (2, 2))
        width = int(rng.integers(1, 4 * zoom))
        shape = (draw.line, draw.line, draw.rectangle, draw.ellipse)[rng.integers(4)]
        if shape == draw.line:
            shape(corners.ravel().tolist(), fill=foreground, width=width)
        else:
            fill = tuple(_sample_color(rng).astype(int)) if rng.random() < 0.3 else None
            outline = foreground if fill is None or rng.random() < 0.5 else None
            shape(np.sort(corners, 0).ravel().tolist(), fill, outline, width)
    return np.asarray(canvas, np.float32) if zoom == 1 else _downsample(np.asarray(canvas), rng)


def make_smooth_field(rng: Generator) -> np.ndarray:
    scale = np.exp(rng.uniform(1.3, 4))
    field = ndimage.gaussian_filter(rng.normal(size=(SIZE, SIZE, 3)), (scale, scale, 0))
    field = field[..., :1] + rng.uniform(0, 0.6) * field
    contrast = rng.uniform(0, 50) if rng.random() < 0.7 else 0
    return 128 + contrast * (field - field.mean()) / field.std()


def make_bar_chart(rng: Generator) -> np.ndarray:
    """Regular bars, checks or dots, as on a test chart, a screen or a fabric."""
    rows, columns = np.mgrid[:SIZE, :SIZE] + 0.25
    period = np.exp(rng.uniform(np.log(2), np.log(48)))
    is_aligned = rng.random() < 0.6
    period, angle = (round(period), 0) if is_aligned else (period + 0.5, rng.uniform(0, np.pi))
    phase = (columns + 1j * rows) * np.exp(1j * angle) * 2 * np.pi / period
    along, across = np.sin(phase.real), np.sin(phase.imag)
    wave = (along, along, along * across, along + across)[rng.integers(4)]
    coverage = 0.5 + 0.5 * np.tanh(wave * rng.choice([1, 4, 1000]))
    foreground, background = np.array(_sample_text_colors(rng), float)
    contrast = 1 if rng.random() < 0.6 else rng.uniform(0.1, 1)
    return background + contrast * coverage[..., None] * (foreground - background)
