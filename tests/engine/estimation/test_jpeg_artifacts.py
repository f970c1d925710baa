"""Detection of JPEG compression at known qualities."""

import pytest
from helpers import GAUSSIAN, round_trip_jpeg

import restore_cli
from restore_cli.engine.estimation.jpeg_artifacts import measure_blockiness


def test_blockiness_is_near_one_uncompressed_and_rises_with_compression(camera):
    blurred = restore_cli.degrade(camera, GAUSSIAN, sigma=2).image
    images = [blurred, *(round_trip_jpeg(blurred, quality) for quality in (75, 40, 10))]
    values = [measure_blockiness(image[None, None].astype(float)) for image in images]
    assert values[0] == pytest.approx(1, abs=0.05)
    assert 1.2 < values[1] < values[2] < values[3]


def test_blockiness_is_independent_of_grid_phase_and_scale(camera):
    compressed = round_trip_jpeg(camera, 10)[None, None].astype(float)
    actual = measure_blockiness(compressed[..., 5:, 3:] / 255)
    assert actual == pytest.approx(measure_blockiness(compressed), rel=0.03)
