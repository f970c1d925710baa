"""Generated star fields and fluorescence images: (size, size, 3), about 0..1."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

MAX_STAR_FLUX = 1000
STAR_PSF_RADIUS = 20
FILAMENT_STEP_COUNT = 400


def _make_fractal(rng: Generator, size: int, exponent: float) -> np.ndarray:
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)) + 2 / size
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(size, size))) / frequency**exponent)
    return (field - field.mean()) / field.std()


def _make_stars(rng: Generator, size: int) -> np.ndarray:
    """Point sources with power-law fluxes, at subpixel positions."""
    image, count = np.zeros((size, size, 3)), int(np.exp(rng.uniform(4, 8.5)))
    flux = np.minimum(0.05 * rng.random(count) ** -rng.uniform(0.8, 1.5), MAX_STAR_FLUX)
    positions = rng.uniform(0, size - 1, (2, count))
    colors = flux[:, None] * rng.lognormal(0, 0.2, (count, 3))
    for offset in np.ndindex(2, 2):
        indices = positions.astype(int) + np.array(offset)[:, None]
        np.add.at(image, tuple(indices), colors * np.prod(1 - abs(positions - indices), 0)[:, None])
    return image


def _make_galaxy(rng: Generator, size: int) -> np.ndarray:
    rows, columns = np.mgrid[:size, :size] - rng.uniform(0, size, (2, 1, 1))
    rotated = (columns + 1j * rows) * np.exp(1j * rng.uniform(0, np.pi))
    radius = np.hypot(rotated.real, rotated.imag / rng.uniform(0.2, 1)) / np.exp(
        rng.uniform(0, 3.3)
    )
    texture = rng.uniform(0, 0.5) * _make_fractal(rng, size, 1.1)
    profile = np.exp(rng.uniform(-4, 0) + texture - radius ** rng.uniform(0.4, 1.2))
    return profile[..., None] * rng.lognormal(0, 0.15, 3)


def make_star_field(rng: Generator, size: int) -> np.ndarray:
    """Stars, galaxies and nebulosity under a Moffat PSF. Bright stars far exceed 1."""
    image = _make_stars(rng, size) + sum(_make_galaxy(rng, size) for _ in range(rng.integers(16)))
    nebula = np.exp(rng.uniform(0.3, 1) * _make_fractal(rng, size, rng.uniform(1.3, 2)))
    image += rng.choice([0, 0.01, 0.06]) * nebula[..., None] * rng.lognormal(0, 0.4, 3)
    rows, columns = np.indices((2 * STAR_PSF_RADIUS + 1,) * 2) - STAR_PSF_RADIUS
    squared_radius = (columns**2 + rows**2 * rng.uniform(0.7, 1.4)) / rng.uniform(1.3, 6) ** 2
    psf = (1 + squared_radius) ** -rng.uniform(2, 5)
    return signal.fftconvolve(image, psf[..., None] / psf.sum(), "same", axes=(0, 1)).clip(0)


def _make_filaments(rng: Generator, size: int) -> np.ndarray:
    count = int(np.exp(rng.uniform(3, 6)))
    turns = rng.normal(0, rng.uniform(0.005, 0.06), (count, FILAMENT_STEP_COUNT))
    angles = rng.uniform(0, 2 * np.pi, (count, 1)) + np.cumsum(turns, 1)
    starts = size * (rng.random((count, 1)) + 1j * rng.random((count, 1)))
    points = (starts + np.cumsum(rng.uniform(0.05, 0.6) * np.exp(1j * angles), 1)).ravel()
    weights = np.repeat(rng.lognormal(0, 0.5, count), FILAMENT_STEP_COUNT)
    return np.histogram2d(points.real, points.imag, np.arange(size + 1), weights=weights)[0]


def _make_vesicles(rng: Generator, size: int) -> np.ndarray:
    is_source = rng.random((size, size)) < np.exp(rng.uniform(-8, -4))
    sources = is_source * rng.lognormal(0, 0.6, (size, size))
    return ndimage.gaussian_filter(sources, rng.uniform(0.1, 2))


def _make_nuclei(rng: Generator, size: int) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.normal(size=(size, size)), np.exp(rng.uniform(1.1, 3.2)))
    is_inside = field > field.std() * rng.uniform(0.3, 1.5)
    return is_inside * np.exp(rng.uniform(0, 0.45) * _make_fractal(rng, size, 1.0))


STRUCTURES = (_make_filaments, _make_vesicles, _make_nuclei)


def make_fluorescence(rng: Generator, size: int) -> np.ndarray:
    """One structure in each channel, with haze and a background or on exactly zero."""
    channels, has_background = [], rng.random() < 0.6
    for _ in range(3):
        plane = STRUCTURES[rng.integers(len(STRUCTURES))](rng, size)
        plane = plane * np.exp(rng.uniform(0.2, 0.9) * _make_fractal(rng, size, 2.2))
        haze = has_background * rng.uniform(0, 2) * ndimage.gaussian_filter(plane, 9)
        plane = ndimage.gaussian_filter(plane, rng.uniform(0.7, 2.2)) + haze
        channels.append(plane / max(np.percentile(plane, 99.8), 0.05 * plane.max(), 1e-9))
    return np.stack(channels, -1) * rng.uniform(0.5, 1) + has_background * rng.uniform(0, 0.08)
