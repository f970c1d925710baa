"""Finite-difference operators."""

import numpy as np
import pytest

from restore_cli.engine.core.transforms import CosineTransform, FourierTransform
from restore_cli.engine.priors.finite_difference import FINITE_DIFFERENCE_PRIORS


@pytest.mark.parametrize("name", FINITE_DIFFERENCE_PRIORS)
@pytest.mark.parametrize("transform_class", [FourierTransform, CosineTransform])
@pytest.mark.parametrize("shape", [(5, 7), (3, 4, 5), (1, 6)])
def test_differences_match_their_adjoints_and_eigenvalues(rng, name, transform_class, shape):
    transform = transform_class(shape, np.float64)
    left, right = rng.normal(size=(2, 1, 1, *shape))
    for derivative in FINITE_DIFFERENCE_PRIORS[name].make_differences(transform.axes):
        forward = derivative.apply(left, transform.is_periodic)
        assert np.vdot(forward, right) == pytest.approx(
            np.vdot(left, derivative.apply(right, transform.is_periodic, adjoint=True))
        )
        normal = derivative.apply(forward, transform.is_periodic, adjoint=True)
        assert np.allclose(
            normal, transform.apply_filter(left, derivative.compute_eigenvalues(transform))
        )
