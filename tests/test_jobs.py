"""A job with several images, auxiliary inputs and auxiliary outputs."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from format_helpers import CAR_OPTIONS, make_smooth_image
from PIL import Image

from restore_cli.io import images

IMAGE = make_smooth_image((40, 44), "f4")


def write_extensions(path, arrays, name="SCI"):
    hdus = [fits.ImageHDU(array, name=name, ver=index) for index, array in enumerate(arrays, 1)]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)


def test_mask_and_reference_are_paired_with_the_images(run_cli):
    masks = np.zeros((2, *IMAGE.shape), "u1")
    masks[0, 5, 5] = masks[1, 9, 9] = masks[1, 20, 20] = 1
    write_extensions("in.fits", [IMAGE, 2 * IMAGE])
    write_extensions("mask.fits", masks, "DQ")
    write_extensions("truth.fits", [IMAGE, 2 * IMAGE])
    options = "--mask mask.fits --reference truth.fits --no-auto-mask --json --strict"
    [report] = run_cli(f"restore in.fits -o out.fits {CAR_OPTIONS} {options}").reports
    [second] = report["other_subdatasets"]
    assert (report["missing"], second["missing"]) == (1, 2)
    assert second["psnr"] == pytest.approx(report["psnr"], abs=1)


@pytest.mark.parametrize("command", ["restore -o out.npy", "sweep --points 3"])
def test_reader_warnings_of_the_mask_are_reported(run_cli, command):
    np.save("in.npy", IMAGE)
    write_extensions("mask.fits", np.zeros((2, *IMAGE.shape), "u1"), "DQ")
    errors = run_cli(f"{command} in.npy {CAR_OPTIONS} --mask mask.fits --strict", status=3).stderr
    assert "mask.fits: the file holds several images" in errors


def test_auxiliary_outputs_hold_every_image_or_warn(run_cli):
    write_extensions("in.fits", [IMAGE, 2 * IMAGE])
    outputs = "-o out.fits --residual residual.tif --uncertainty uncertainty.npy"
    report = run_cli(f"restore in.fits {outputs} {CAR_OPTIONS} --json").report
    assert report["warnings"] == ["uncertainty.npy is for the first of 2 images"]
    first, second = (images.load_pixels(h).pixels for h in images.read_headers("residual.tif"))
    assert second.std() == pytest.approx(2 * first.std(), rel=0.01)


@pytest.mark.parametrize(("suffix", "channel_count"), [("png", 3), ("tif", 4)])
def test_residual_is_not_transparent(run_cli, suffix, channel_count):
    tifffile.imwrite("in.tif", make_smooth_image((20, 24, 4), "u1"), extrasamples=["unassalpha"])
    run_cli(f"restore in.tif -o out.tif --residual residual.{suffix} {CAR_OPTIONS}")
    residual = images.read_header(f"residual.{suffix}")
    assert (residual.has_alpha, residual.get_length("c")) == (False, channel_count)


def test_failure_names_the_image_and_writes_nothing(run_cli):
    write_extensions("in.fits", [IMAGE, IMAGE * np.nan])
    assert "HDU 2 (SCI)" in run_cli(f"restore in.fits -o out.fits {CAR_OPTIONS}", status=1).stderr
    assert not Path("out.fits").exists()


def test_results_on_disk_equal_results_in_memory(run_cli, monkeypatch):
    write_extensions("in.fits", [IMAGE, 2 * IMAGE[:30], 3 * IMAGE])
    run_cli(f"restore in.fits -o expected.fits {CAR_OPTIONS}")
    monkeypatch.setattr(images, "IN_MEMORY_FRACTION", 0)
    run_cli(f"restore in.fits -o actual.fits {CAR_OPTIONS}")
    assert Path("actual.fits").read_bytes() == Path("expected.fits").read_bytes()


def test_guessed_alpha_of_an_array_file_gives_a_warning(run_cli):
    bands = make_smooth_image((20, 24, 4), "f4")
    np.save("bands.npy", bands)
    np.save("rgba.npy", np.dstack([bands[..., :3], np.full((20, 24), 255)]))
    command = f"restore -o out.npy {CAR_OPTIONS} --strict"
    assert "--axes yxt" in run_cli(f"{command} bands.npy", status=3).stderr
    run_cli(f"{command} rgba.npy")
    run_cli(f"{command} bands.npy --axes yxt")
    assert (np.load("out.npy") != bands).any((0, 1)).all()


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "webp", "tif", "npy", "fits", "fits.gz", "fits.fz"]
)
def test_write_that_fails_in_its_last_byte_keeps_the_previous_output(run_cli, suffix):
    Image.fromarray(IMAGE.astype("u1")).save("in.png")
    command, output = f"degrade in.png -o out.{suffix}", Path(f"out.{suffix}")
    run_cli(command)
    max_size = output.stat().st_size - 1
    output.write_bytes(b"previous")
    process = subprocess.run(
        [sys.executable, "-m", "restore_cli", *command.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_size, max_size)),
    )
    assert (process.returncode, process.stderr) == (1, f"Error: {output}: file too large\n")
    assert output.read_bytes() == b"previous"
    assert {path.name for path in Path().iterdir()} == {"in.png", output.name}
