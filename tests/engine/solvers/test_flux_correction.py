"""The flux correction, on estimates that have lost a known fraction of each source."""

import numpy as np
import pytest
from helpers import GAUSSIAN_KERNEL, compute_rms

from restore_cli.engine.model.blur import create_blur
from restore_cli.engine.model.noise import PoissonGaussianNoise
from restore_cli.engine.model.problem import InverseProblem, SolverResult
from restore_cli.engine.psf.kernel import Kernel
from restore_cli.engine.solvers.flux_correction import correct_flux

SHAPE, BACKGROUND = (96, 128), 1.0
NOISE = PoissonGaussianNoise(read_sigma=0, gain=1, offset=0, dark_variance=BACKGROUND)
BLUR = create_blur(Kernel(GAUSSIAN_KERNEL), SHAPE, "periodic", np.float64)


def make_sources(left_amplitude=100, right_amplitude=100):
    image = np.full((1, 1, *SHAPE), BACKGROUND)
    image[..., 44:52, 28:36] += left_amplitude
    image[..., 44:52, 92:100] += right_amplitude
    return image


def correct_estimate(estimate, observed, **options):
    problem = InverseProblem(observed, BLUR, **options)
    return correct_flux(problem, SolverResult.from_estimate(problem, estimate, 5, True), NOISE)


def test_exact_estimate_is_unchanged():
    truth = make_sources()
    result = correct_estimate(truth, BLUR.apply(truth))
    np.testing.assert_allclose(result.image, truth, atol=1e-6)
    assert (result.iterations, result.converged) == (5, True)


def test_each_source_recovers_its_own_flux():
    truth, estimate = make_sources(), make_sources(70, 115)
    corrected = correct_estimate(estimate, BLUR.apply(truth)).image
    for half in (np.s_[..., :64], np.s_[..., 64:]):
        assert corrected[half].sum() == pytest.approx(truth[half].sum(), rel=0.03)
    assert compute_rms(corrected - truth) < 0.2 * compute_rms(estimate - truth)


def test_prediction_is_the_blur_of_the_corrected_image():
    observed = BLUR.apply(make_sources())
    result = correct_estimate(make_sources(70, 70), observed)
    np.testing.assert_allclose(result.predict(), BLUR.apply(result.image), rtol=0.03)


def test_missing_pixels_are_ignored():
    truth = make_sources()
    observed, weights = BLUR.apply(truth), np.ones_like(truth)
    weights[..., :64] = 0  # wider than the smoothing filter
    observed[weights == 0] = 1e4
    corrected = correct_estimate(truth, observed, weights=weights).image
    np.testing.assert_allclose(corrected, truth, atol=1e-4)


def test_saturated_pixels_do_not_lower_the_flux():
    truth = make_sources()
    blurred = BLUR.apply(truth)
    corrected = correct_estimate(truth, np.minimum(blurred, 50), saturated=blurred >= 50).image
    np.testing.assert_allclose(corrected, truth, atol=1e-6)


def test_lower_bound_is_enforced():
    estimate, observed = make_sources(130, 130), BLUR.apply(make_sources())
    assert correct_estimate(estimate, observed).image.min() < 0.9 * BACKGROUND
    assert correct_estimate(estimate, observed, lower_bound=BACKGROUND).image.min() == BACKGROUND
