"""Parametric PSF models and their specifications."""

import numpy as np
import pytest

import restore_cli
from restore_cli import psf_loader
from restore_cli.engine.psf.kernel import compute_fwhm
from restore_cli.psf_spec import parse_psf


@pytest.mark.parametrize(
    "spec",
    ["gaussian:fwhm=6", "moffat:fwhm=6,gamma=2.5", "cauchy:fwhm=6", "airy:fwhm=6", "disk:radius=3"],
)
def test_model_has_requested_fwhm(spec):
    kernel = psf_loader.load_psf(spec).values
    assert kernel.sum() == pytest.approx(1)
    assert compute_fwhm(kernel) == pytest.approx(6, rel=0.03)


def test_cauchy_model_matches_equation_20_including_wings():
    kernel = psf_loader.load_psf("cauchy").values
    squares = np.add.outer(*[np.arange(-300, 301) ** 2] * 2)
    exact = (1 + squares / 25) ** -3.0
    center = slice(300 - len(kernel) // 2, 301 + len(kernel) // 2)
    assert np.allclose(kernel, exact[center, center] / exact.sum(), rtol=1e-3, atol=0)


def test_motion_angle_is_counterclockwise_with_row_zero_on_top():
    kernel = psf_loader.load_psf("motion:length=9,angle=45").values
    center = len(kernel) // 2
    assert kernel[center - 2, center + 2] > 0 == kernel[center + 2, center + 2]
    assert np.allclose(psf_loader.load_psf("motion:length=5").values, np.full((1, 5), 0.2))
    assert np.allclose(psf_loader.load_psf("box:size=3").values, np.full((3, 3), 1 / 9))


@pytest.mark.parametrize(
    "spec",
    [
        "gausian:sigma=2",
        "disk:radius=-1",
        "disk:radius=nan",
        "disk",
        "box:size=3,size=4",
        "gaussian:sigma=1,fwhm=2",
        "disk:radius=1e9",
    ],
)
def test_invalid_spec_error_shows_expected_syntax(spec):
    with pytest.raises(restore_cli.UsageError, match=r"\w+:\w+=[N2]"):
        parse_psf(spec)
