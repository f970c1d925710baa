"""Which patches of an image the estimates are made from."""

from math import prod

import numpy as np

from restore_cli.engine.core.regions import Region, get_box_shape, select_patches, space_windows
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.engine.psf.kernel import Kernel

PROXY_PIXELS = 100_000  # of the problem on which a search for λ runs the solver
PROXY_CANDIDATE_RATIO = 6
# Patch sizes, as multiples of the PSF's, and their bounds by the number of axes.
SAMPLE_SIZE_FACTOR, SAMPLE_SIZE_BOUNDS = 4, {2: (256, 768), 3: (64, 128)}
PROXY_SIZE_FACTOR, PROXY_SIZE_BOUNDS = 3, {2: (128, 384), 3: (32, 64)}
# Of the best patch's valid pixels. See tests/engine/estimation/test_sampling.py.
MIN_RELATIVE_COVERAGE = 0.75


def _get_patch_shape(
    psf: Kernel, factor: int, bounds: dict[int, tuple[int, int]]
) -> tuple[int, ...]:
    return tuple(int(np.clip(factor * size, *bounds[psf.ndim])) for size in psf.shape)


def _select_valid_patches(
    image: MaskedImage, shape: tuple[int, ...], pixel_budget: int, always_split: bool
) -> list[Region]:
    """Select evenly spaced patches, and avoid those that lie largely in a region without data."""
    plane_count, box, mask = image.shape[0], image.content_box, image.mask
    regions = select_patches(plane_count, box, shape, pixel_budget, always_split)
    if mask is None:
        return regions

    def measure_coverage(candidates: list[Region]) -> np.ndarray:
        return np.array([1 - mask[region].mean() for region in candidates])

    if measure_coverage(regions).min() >= MIN_RELATIVE_COVERAGE:
        return regions
    shape = get_box_shape(regions[0][2:])
    candidates = select_patches(plane_count, box, shape, prod(image.shape) * 2 ** len(box), True)
    coverage = measure_coverage(candidates)
    eligible = np.flatnonzero(coverage >= MIN_RELATIVE_COVERAGE * coverage.max())
    indices = space_windows(len(eligible), min(len(eligible), len(regions)), 1)
    return [candidates[index] for index in eligible[indices]]


def select_sample_regions(image: MaskedImage, psf: Kernel, pixel_budget: int) -> list[Region]:
    shape = _get_patch_shape(psf, SAMPLE_SIZE_FACTOR, SAMPLE_SIZE_BOUNDS)
    return _select_valid_patches(image, shape, pixel_budget, always_split=False)


def select_proxy_regions(image: MaskedImage, psf: Kernel) -> tuple[list[Region], int]:
    """Return the candidates for the proxy problem, and how many of them it holds."""
    shape = _get_patch_shape(psf, PROXY_SIZE_FACTOR, PROXY_SIZE_BOUNDS)
    if image.shape[0] * prod(frame_shape := get_box_shape(image.content_box)) <= PROXY_PIXELS:
        shape = frame_shape
    budget = PROXY_CANDIDATE_RATIO * PROXY_PIXELS
    regions = _select_valid_patches(image, shape, budget, always_split=True)
    patch_size = prod(get_box_shape(regions[0][2:]))
    return regions, min(len(regions), max(1, PROXY_PIXELS // patch_size))
