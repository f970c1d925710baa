"""The log of automatic decisions."""

import logging
import re

import pytest
from helpers import GAUSSIAN

import restore_cli
from restore_cli.engine.core.decisions import exceeds_threshold


@pytest.mark.parametrize(
    ("value", "expected", "relation"), [(3.5, True, "above"), (2, False, "not above")]
)
def test_threshold_comparison_logs_value_and_threshold(caplog, value, expected, relation):
    caplog.set_level(logging.INFO, "restore_cli")
    assert exceeds_threshold("the ratio", value, 2) is expected
    assert caplog.messages == [f"the ratio is {value}, {relation} the threshold 2"]


def test_restore_logs_decisions_with_measured_values(caplog, camera_crop):
    observed = restore_cli.degrade(camera_crop, GAUSSIAN, sigma=2).image.clip(None, 180)
    caplog.set_level(logging.INFO, "restore_cli")
    result = restore_cli.restore(observed, GAUSSIAN)
    assert f"prior: {result.prior} ({result.reason})" in caplog.text
    assert f"σ is {result.sigma:.4g}" in caplog.text
    assert "plateau at the maximum, 180" in caplog.text
    for topic in ("outliers", "correlated noise", "star field", "highlight"):
        assert re.search(rf"{topic}.* is -?\d\S*, (not )?above the threshold \d", caplog.text)
