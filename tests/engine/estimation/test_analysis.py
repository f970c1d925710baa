"""The estimates that `ImageAnalysis` combines."""

import restore_cli


def test_sigma_includes_quantization_noise(camera):
    rounded = restore_cli.degrade(camera, "disk:radius=4", sigma=0).image.round()
    assert 0.288 < restore_cli.restore(rounded, "disk:radius=4", prior="car").sigma < 0.4
