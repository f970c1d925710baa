"""Noise models."""

import pytest
from helpers import GAUSSIAN, compute_psnr

import restore_cli


@pytest.mark.parametrize(
    ("prior", "psf"), [("tv", "none"), ("learned", "none"), ("learned", GAUSSIAN)]
)
def test_poisson_weights_outperform_uniform_weights(camera, prior, psf):
    truth = camera[20:180, 60:220]
    observed = restore_cli.degrade(truth, psf, noise="poisson", gain=0.3).image
    uniform = restore_cli.restore(observed, psf, prior=prior, noise="gaussian")
    weighted = restore_cli.restore(observed, psf, prior=prior, noise="poisson", gain=0.3)
    assert compute_psnr(weighted.image, truth) > compute_psnr(uniform.image, truth)
    assert weighted.image.mean() == pytest.approx(truth.mean(), rel=0.015)
