"""Runs a model with ncnn. No other module imports it."""

import threading
from functools import cache
from pathlib import Path

import numpy as np
lazy import ncnn


@cache
def _load_model(stem: Path) -> ncnn.Net:
    model = ncnn.Net()
    model.opt.num_threads = 1  # tiles run in parallel instead, so results are reproducible
    # Float16 is too coarse for gradients of up to hundreds of noise scales.
    model.opt.use_fp16_packed = model.opt.use_fp16_storage = False
    model.opt.use_fp16_arithmetic = False
    if model.load_param(f"{stem}.param") or model.load_model(f"{stem}.bin"):
        raise OSError(f"the weights in {stem.parent} are damaged; install restore-cli again")
    return model


class InferenceSession(threading.local):
    """Working memory for each thread, reused between calls and freed with the session."""

    def __init__(self) -> None:
        self._blob_allocator = ncnn.UnlockedPoolAllocator()
        self._workspace_allocator = ncnn.UnlockedPoolAllocator()

    def run_model(self, stem: Path, *inputs: np.ndarray) -> np.ndarray:
        """Run `stem`.param and `stem`.bin on arrays of shape `(channels, rows, columns)`."""
        model = _load_model(stem)
        with model.create_extractor() as extractor:
            extractor.set_blob_allocator(self._blob_allocator)
            extractor.set_workspace_allocator(self._workspace_allocator)
            for name, values in zip(model.input_names(), inputs, strict=True):
                contiguous = np.ascontiguousarray(values, np.float32)
                extractor.input(name, ncnn.Mat(contiguous).clone())  # a Mat does not own its array
            status, output = extractor.extract(model.output_names()[0])
            if status:
                raise MemoryError(f"ncnn returned status {status} for {stem.name}")
            return np.array(output)
