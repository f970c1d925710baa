"""The preconditioner for the unknown boundary."""

import numpy as np
import pytest
from helpers import SHAKE

import restore_cli
from restore_cli.engine.core.transforms import FourierTransform
from restore_cli.engine.solvers.toeplitz_preconditioner import ToeplitzPreconditioner


@pytest.mark.parametrize("axis", [-2, -1])
@pytest.mark.parametrize("shape", [(9, 12), (10, 9)])
def test_preconditioner_inverts_filter_on_margin_band(rng, axis, shape):
    transform = FourierTransform(shape, np.float64)
    eigenvalues = 1 / (1 + 50 * np.abs(transform.compute_transfer(SHAKE)) ** 2)
    band = ToeplitzPreconditioner(transform.compute_impulse_response(eigenvalues), axis, 5)
    grid = np.zeros(shape)
    grid[band.region] = rng.normal(size=grid[band.region].shape)
    assert np.allclose(
        band.solve(transform.apply_filter(grid, eigenvalues)[band.region]), grid[band.region]
    )


def test_unknown_boundary_converges_in_few_iterations(camera_crop):
    result = restore_cli.restore(camera_crop, SHAKE, prior="car", lambda_=0.003)
    assert result.converged
    assert 1 <= result.iterations <= 12
