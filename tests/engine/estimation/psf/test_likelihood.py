"""The Whittle likelihood of images with a known blur."""

import numpy as np
import pytest
from helpers import make_power_law_image

import restore_cli
from restore_cli.engine.estimation.psf.likelihood import WhittleLikelihood
from restore_cli.psf_loader import load_psf


def make_likelihood(rng, psf, scale=1):
    truth = make_power_law_image(rng, (200, 200))
    observed = restore_cli.degrade(truth, psf, sigma=0.02, boundary="periodic").image
    return WhittleLikelihood(scale * observed.astype(np.float32))


@pytest.mark.parametrize(
    ("template", "true_value", "step"),
    [
        ("gaussian:sigma={}", 2, 0.3),
        ("disk:radius={}", 4, 0.2),
        ("motion:length={},angle=30", 13, 1),
        ("motion:length=13,angle={}", 30, 4),
    ],
)
def test_negative_log_likelihood_is_lowest_at_true_parameter(rng, template, true_value, step):
    likelihood = make_likelihood(rng, template.format(true_value))
    specs = [template.format(true_value + offset) for offset in (0, -step, step)]
    true_nll, *other_nlls = (
        likelihood.compute_nll(load_psf(spec).values) for spec in [*specs, "none"]
    )
    assert true_nll < min(other_nlls)
    assert 1 <= true_nll < 1.2  # I/P − log(I/P) has the minimum 1


def test_negative_log_likelihood_is_scale_invariant():
    kernel = load_psf("disk:radius=3").values
    baseline, scaled = (
        make_likelihood(np.random.default_rng(0), kernel, scale).compute_nll(kernel)
        for scale in (1, 1000)
    )
    assert scaled == pytest.approx(baseline, rel=1e-4)


@pytest.mark.parametrize(("length", "angle"), [(15, 30), (24, 110)])
def test_deepest_cepstral_minimum_matches_motion_vector(rng, length, angle):
    likelihood = make_likelihood(rng, f"motion:length={length},angle={angle}")
    actual_length, actual_angle = next(likelihood.find_cepstral_minima())
    assert actual_length == pytest.approx(length, abs=1)
    assert actual_angle == pytest.approx(angle, abs=3)
