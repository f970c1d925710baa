"""Pipes, redirections and file names behave as they do for other Unix tools."""

import os
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import imageio.v3 as iio
import numpy as np
import pytest
from process_helpers import CAR_OPTIONS, COMMAND, TIMEOUT_SECONDS

pytestmark = pytest.mark.usefixtures("blurred_files")


def run_in_shell(arguments, status=0):
    result = subprocess.run(
        ["bash", "-c", f"{shlex.join(COMMAND)} {arguments}"],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == status, result.stderr
    return result


def test_piped_image_equals_file_output(run_cli):
    run_cli(f"restore blurred.png -o out.png {CAR_OPTIONS}")
    piped = run_cli(f"restore - -o - {CAR_OPTIONS}", input=Path("blurred.png").read_bytes())
    assert piped.stdout_bytes == Path("out.png").read_bytes()
    assert run_cli("degrade sharp.png -o - --format npy").stdout_bytes.startswith(b"\x93NUMPY")


@pytest.mark.parametrize(
    "arguments",
    [
        "- -o blurred.png < blurred.png",
        "/dev/stdin -o blurred.png < blurred.png",
        "sharp.png --mask - -o blurred.png < blurred.png",
        "blurred.png -o - >> blurred.png",
    ],
)
def test_redirection_cannot_replace_an_input(arguments):
    original = Path("blurred.png").read_bytes()
    result = run_in_shell(f"restore {CAR_OPTIONS} {arguments}", status=2)
    assert "may not replace an input" in result.stderr
    assert Path("blurred.png").read_bytes() == original


def test_stdin_cannot_be_two_inputs():
    result = run_in_shell(f"restore - --mask - -o out.png {CAR_OPTIONS} < blurred.png", status=2)
    assert "can be read once" in result.stderr


@pytest.mark.parametrize("redirection", ["-o /dev/stdout >>", "-o link.csv >>", "-o /dev/fd/3 3>>"])
def test_descriptor_output_appends(redirection):
    os.symlink("/dev/stdout", "link.csv")
    Path("log.txt").write_text("earlier line\n")
    run_in_shell(f"sweep blurred.png {CAR_OPTIONS} --points 2 {redirection} log.txt")
    first_line, header, *rows = Path("log.txt").read_text().splitlines()
    assert (first_line, header[:7], len(rows)) == ("earlier line", "lambda,", 2)


def test_batch_reads_each_pipe_once(run_cli, camera_crop):
    iio.imwrite("mask.png", np.eye(*camera_crop.shape, dtype=np.uint8))
    run_cli(f"restore blurred.png -o expected.png --mask mask.png {CAR_OPTIONS}")
    run_in_shell(
        "restore <(cat blurred.png) <(cat blurred.png) --mask <(cat mask.png) "
        f"--out-dir out --format png {CAR_OPTIONS}"
    )
    actual = [path.read_bytes() for path in Path("out").iterdir()]
    assert actual == [Path("expected.png").read_bytes()] * 2


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments", ["score sharp.png sharp.png", "degrade sharp.png -o -", "--help"]
)
def test_full_stdout_is_one_error_line(arguments):
    (line,) = run_in_shell(f"{arguments} > /dev/full", status=1).stderr.splitlines()
    assert "no space left on device" in line.lower()


def test_closed_stdout_is_an_error_and_closed_stderr_is_not():
    assert "stdout: cannot be written" in run_in_shell("score sharp.png sharp.png >&-", 1).stderr
    run_in_shell(f"restore blurred.png -o out.png {CAR_OPTIONS} 2>&-")
    assert iio.imread("out.png").shape == iio.imread("blurred.png").shape


def test_closed_pipe_prints_nothing(large_image):
    np.save("in.npy", large_image)
    with subprocess.Popen(
        [*COMMAND, "degrade", "in.npy", "-o", "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert process.stderr.read() == b""


def test_control_characters_in_names_are_escaped(run_cli):
    name, escaped_name = "é <&\x1b\n\udcff.png", r"é <&\x1b\n\udcff.png"
    os.rename("blurred.png", name)
    result = run_cli(f"sweep {CAR_OPTIONS} --points 2 --plot out.svg", name)
    assert result.stderr.startswith(f"{escaped_name}: σ")
    assert escaped_name in "".join(ElementTree.parse("out.svg").getroot().itertext())
