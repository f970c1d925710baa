"""Estimation of a PSF model's parameters from the image."""

import pytest

import restore_cli
from restore_cli.psf_spec import parse_psf


@pytest.mark.parametrize(
    ("truth", "spec"),
    [
        ("gaussian:sigma=2", "gaussian:sigma=?"),
        ("disk:radius=4.5", "disk:radius=?"),
        ("moffat:fwhm=5", "moffat:fwhm=?"),
        ("motion:length=15,angle=30", "motion:length=?,angle=?"),
    ],
)
def test_fit_recovers_model_parameters(camera, truth, spec):
    observed = restore_cli.degrade(camera, truth, sigma=2, boundary="crop").image
    assert parse_psf(
        restore_cli.restore(observed, spec, prior="car").kernel.spec
    ).values == pytest.approx(parse_psf(truth).values, rel=0.1)
