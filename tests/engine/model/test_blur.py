"""Blur operators against dense matrices, on small grids of odd size."""

import numpy as np
import pytest
from helpers import SMALL_KERNELS, make_small_problem

import restore_cli
from restore_cli.engine.model import blur as blur_module
from restore_cli.engine.psf.kernel import Kernel
from restore_cli.settings import BOUNDARIES

parametrize_kernels = pytest.mark.parametrize(
    "kernel", SMALL_KERNELS.values(), ids=list(SMALL_KERNELS)
)
parametrize_boundaries = pytest.mark.parametrize("boundary", BOUNDARIES)


@parametrize_kernels
@parametrize_boundaries
def test_blur_and_adjoint_match_dense_matrix(rng, kernel, boundary):
    problem, matrix = make_small_problem(rng, kernel, boundary)
    image = rng.normal(size=problem.grid_shape)
    assert np.allclose(problem.blur.apply(image).ravel(), matrix @ image.ravel())
    assert np.allclose(
        problem.blur.apply_adjoint(problem.observed).ravel(), matrix.T @ problem.observed.ravel()
    )


def test_margin_excludes_negligible_wings_of_wide_kernel(camera_crop, monkeypatch):
    offsets = np.arange(-64, 64)
    kernel = (1 + np.add.outer(offsets**2, (offsets + 1) ** 2) / 6) ** -2.5
    observed = restore_cli.degrade(camera_crop, kernel, sigma=2).image
    assert max(map(max, blur_module.compute_margins(Kernel(kernel / kernel.sum())))) < 32
    truncated = restore_cli.restore(observed, kernel, prior="car").image
    monkeypatch.setattr(blur_module, "MAX_UNTRUNCATED_SIZE", np.inf)
    difference = truncated - restore_cli.restore(observed, kernel, prior="car").image
    assert difference.std() < 2 / 50
    assert np.abs(difference[3:-3, 3:-3]).max() < 2 / 20
