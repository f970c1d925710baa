import json

import imageio.v3 as iio
import numpy as np
import pytest
from click.testing import CliRunner
from helpers import GAUSSIAN, ROOT
from hypothesis import settings

import restore_cli
from restore_cli.cli.main import cli

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def camera():
    return iio.imread(ROOT / "sample_images/camera.png").astype(float)


@pytest.fixture(scope="session")
def astronaut():
    return iio.imread(ROOT / "sample_images/astronaut.png").astype(float)


@pytest.fixture(scope="session")
def camera_crop(camera):
    """A small, high-texture crop of the photograph, with unequal odd height and width."""
    return camera[30:127, 80:183]


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Run a command in an empty directory, check its exit status and parse its `--json` output."""
    monkeypatch.chdir(tmp_path)

    def invoke(command_line, *extra_arguments, status=0, input=None):
        arguments = [*command_line.split(), *map(str, extra_arguments)]
        result = CliRunner().invoke(cli, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        if status in (1, 2) and "--out-dir" not in arguments:
            assert len(result.stderr.splitlines()) == 1, result.stderr
        if "--json" in arguments and result.stdout:
            result.reports = [json.loads(line) for line in result.stdout.splitlines()]
            result.report = result.reports[0]
        return result

    return invoke


@pytest.fixture
def blurred_files(run_cli, camera_crop):
    """Write sharp.png, and blurred.png with a Gaussian blur of σ 1.5 and noise of σ 2."""
    iio.imwrite("sharp.png", camera_crop.astype(np.uint8))
    run_cli("degrade sharp.png -o blurred.png --psf gaussian:sigma=1.5 --sigma 2")


@pytest.fixture(scope="module")
def large_image(camera):
    return np.block([[camera, camera[:, ::-1]], [camera[::-1], camera.T]])[:, :500]


@pytest.fixture
def write_frames(run_cli):
    """Return a function that writes noisy, blurred copies of an image, and returns their names."""

    def write(image, count):
        names = [f"frame{index:02}.npy" for index in range(count)]
        for seed, name in enumerate(names):
            np.save(name, restore_cli.degrade(image, GAUSSIAN, sigma=2, seed=seed).image)
        return " ".join(names)

    return write
