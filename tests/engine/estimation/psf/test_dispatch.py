"""Every PSF estimator on images from which no blur can be estimated."""

import pytest
from helpers import compute_psnr

import restore_cli


@pytest.mark.parametrize("spec", ["blind", "gaussian:sigma=?", "disk:radius=?"])
def test_sharp_image_is_returned_nearly_unchanged(camera, spec):
    result = restore_cli.restore(camera[:160, 50:210], spec, prior="car")
    assert "no blur" in result.warnings[0]
    assert compute_psnr(result.image, camera[:160, 50:210]) > 45


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [("blind", "no edges"), ("gaussian:sigma=?", "no edges"), ("stars", "stars")],
)
def test_pure_noise_raises_restore_error(rng, spec, expected_message):
    with pytest.raises(restore_cli.RestoreError, match=expected_message):
        restore_cli.restore(rng.normal(100, 5, (96, 96)), spec, prior="car")
