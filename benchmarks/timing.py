"""Measure the wall time and peak memory of complete processes."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from benchmarks.common import BenchmarkData

EXECUTABLE = str(Path(sys.executable).with_name("restore-cli"))
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS")}
# A child inherits its parent's peak memory, so a small intermediate process launches it.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    megabytes: float


def build_cli_command(command_line: str) -> list[str]:
    return [EXECUTABLE, *command_line.split()]


def build_python_command(code: str, *arguments: str) -> list[str]:
    return [sys.executable, "-c", code, *arguments]


def measure_command(command: list[str]) -> ResourceUsage:
    result = subprocess.run(
        build_python_command(LAUNCHER, *command), env=ENVIRONMENT, capture_output=True, text=True
    )
    if result.returncode:
        raise RuntimeError(f"{command[:8]} failed: {result.stderr[-500:]}")
    return ResourceUsage(*map(float, result.stdout.split()))


def measure_interleaved(
    *commands: list[str], repeats: int = 5, timeout_seconds: float = 20
) -> list[ResourceUsage]:
    """Return each command's median time and peak memory. No round starts after the timeout."""
    started, rounds = time.monotonic(), []
    while len(rounds) < repeats and time.monotonic() - started < timeout_seconds:
        rounds.append([measure_command(command) for command in commands])
    return [
        ResourceUsage(median(c.seconds for c in usages), max(c.megabytes for c in usages))
        for usages in zip(*rounds, strict=True)
    ]


def build_mosaic(data: BenchmarkData, height: int, width: int, color: bool = False) -> np.ndarray:
    """Tile the Kodak photographs, and pad the result symmetrically to `height` × `width`."""
    tiles = [np.rot90(p) if len(p) > p.shape[1] else p for p in data.load_kodak()]
    mosaic = Image.fromarray(np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])]))
    pixels = np.asarray(mosaic if color else mosaic.convert("L"))[:height, :width]
    padding = [(0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0)]
    return np.pad(pixels, padding[: pixels.ndim], "symmetric")
