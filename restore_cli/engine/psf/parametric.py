"""Parametric PSF models. Lengths are in pixels, and each kernel has odd sizes."""

from collections.abc import Callable
from math import ceil, log, sqrt

import numpy as np
lazy import scipy.special

from restore_cli.psf_spec import PsfSpec

FWHM_PER_SIGMA = sqrt(8 * log(2))
AIRY_PHASE_PER_FWHM = 3.23267  # (2·J₁(x)/x)² is one half at half this value
MAX_TRUNCATED_FLUX = 1e-3  # wings are truncated where this fraction of the flux lies outside,
MAX_RADIUS_IN_FWHM = 16  # or here, if they decay too slowly for that
MAX_RADIUS = 2048
GAUSSIAN_RADIUS_IN_SIGMA = 4


def _make_radius_grid(max_radius: float) -> np.ndarray:
    half_size = min(ceil(max_radius), MAX_RADIUS)
    offsets = np.arange(-half_size, half_size + 1)
    return np.hypot(offsets[:, None], offsets)


def get_moffat_fwhm_per_radius(gamma: float) -> float:
    return 2 * sqrt(2 ** (1 / gamma) - 1)


def make_moffat(gamma: float, radius: float = 0, fwhm: float = 0) -> np.ndarray:
    """Sample (1 + r²/radius²)^−gamma, which is eq. 20 of Abad et al."""
    radius = radius or fwhm / get_moffat_fwhm_per_radius(gamma)
    extent = sqrt(MAX_TRUNCATED_FLUX ** (-1 / max(gamma - 1, 0.1)) - 1)
    extent = min(extent, MAX_RADIUS_IN_FWHM * get_moffat_fwhm_per_radius(gamma))
    return (1 + (_make_radius_grid(radius * extent) / radius) ** 2) ** -gamma


def make_gaussian(sigma: float = 0, fwhm: float = 0) -> np.ndarray:
    sigma = sigma or fwhm / FWHM_PER_SIGMA
    return np.exp(-0.5 * (_make_radius_grid(GAUSSIAN_RADIUS_IN_SIGMA * sigma) / sigma) ** 2)


def make_disk(radius: float) -> np.ndarray:
    """Weight a pixel on the edge by how far inside it lies."""
    return np.clip(radius + 0.5 - _make_radius_grid(radius - 0.5), 0, 1)


def make_box(size: float) -> np.ndarray:
    """Center the box on a pixel, so that an even size covers half of each end pixel."""
    half_size = ceil(size / 2 - 0.5)
    profile = np.clip(size / 2 + 0.5 - np.abs(np.arange(-half_size, half_size + 1)), 0, 1)
    return np.outer(profile, profile)


def make_motion(length: float, angle: float) -> np.ndarray:
    """Draw a line one pixel wide, `angle` degrees counterclockwise from x with row 0 on top."""
    center = ceil(length / 2 + 1)
    rows, columns = np.ogrid[: 2 * center + 1, : 2 * center + 1]
    rotated = ((columns - center) + 1j * (center - rows)) * np.exp(-1j * np.radians(angle))
    longitudinal = np.clip(length / 2 + 0.5 - np.abs(rotated.real), 0, 1)
    return longitudinal * np.clip(1 - np.abs(rotated.imag), 0, 1)


def make_airy(fwhm: float) -> np.ndarray:
    radii = _make_radius_grid(MAX_RADIUS_IN_FWHM * fwhm)
    phase = np.maximum(radii * (AIRY_PHASE_PER_FWHM / fwhm), 1e-9)
    return (scipy.special.j1(phase) / phase) ** 2


PSF_MODELS: dict[str, Callable[..., np.ndarray]] = {
    "moffat": make_moffat,
    "gaussian": make_gaussian,
    "disk": make_disk,
    "box": make_box,
    "motion": make_motion,
    "airy": make_airy,
    "none": lambda: np.ones((1, 1)),
}


def trim_zeros(kernel: np.ndarray) -> np.ndarray:
    """Remove the zeros around a kernel without moving its origin."""
    for axis, indices in enumerate(np.nonzero(np.abs(kernel) > 1e-13 * np.abs(kernel).max())):
        origin = kernel.shape[axis] // 2
        radius = int(np.abs(indices - origin).max())
        kept = range(origin - radius, min(origin + radius + 1, kernel.shape[axis]))
        kernel = kernel.take(kept, axis)
    return kernel


def render_spec(spec: PsfSpec) -> np.ndarray:
    """Return the kernel of a spec whose parameters are all known. It sums to one."""
    kernel = trim_zeros(PSF_MODELS[spec.kind](**spec.values))
    return kernel / kernel.sum()
