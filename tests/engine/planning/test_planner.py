"""Construction of the restoration plan."""

from helpers import GAUSSIAN, round_trip_jpeg

import restore_cli


def test_explicit_criterion_is_not_overridden_and_warns(camera):
    observed = round_trip_jpeg(restore_cli.degrade(camera, GAUSSIAN, sigma=1).image, 90).astype(
        float
    )
    explicit, automatic = (
        restore_cli.restore(observed, GAUSSIAN, prior="car", method=m) for m in ("gcv", "auto")
    )
    assert explicit.lambda_ < automatic.lambda_ / 10
    assert "unsafe" in explicit.warnings[0]
    assert not automatic.warnings
