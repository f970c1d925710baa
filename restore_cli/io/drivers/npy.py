"""NumPy's own format, which has no metadata."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from restore_cli.engine.core.raster import infer_axes
from restore_cli.errors import RestoreError
from restore_cli.io.dataset import ImageDataset, ImageHeader, LazyPixels, Subdataset
from restore_cli.io.disk_array import DiskArray, write_samples

ALPHA_SAMPLE_COUNT = 256  # each one may read a page of the file


def list_subdatasets(path: str) -> list[Subdataset]:
    return [Subdataset()]


def _resembles_alpha(channel: np.ndarray) -> bool:
    """Return whether most samples are transparent or opaque, as measurements seldom are."""
    values = channel.flat[:: channel.size // ALPHA_SAMPLE_COUNT | 1]
    return bool(np.mean((values == 0) | (values == values.max())) > 0.5)


def read_header(path: str, subdataset: Subdataset) -> ImageHeader:
    try:
        mapping = np.load(path, mmap_mode="r")
    except ValueError as error:
        if "Python objects" in str(error):
            raise RestoreError(
                "the file holds pickled objects, which are never loaded; save plain numbers"
            ) from None
        raise
    dtype = np.dtype(np.uint8) if mapping.dtype == bool else mapping.dtype
    stored = DiskArray(
        path, mapping.offset, dtype, mapping.shape, "C" if mapping.flags.c_contiguous else "F"
    )
    axes = infer_axes(mapping.shape)
    has_alpha = axes.endswith("c") and mapping.shape[-1] == 4
    can_test_alpha = has_alpha and mapping.size > 0 and dtype.kind in "iuf"
    return ImageHeader(
        format="npy",
        pixels=LazyPixels(
            stored.shape, stored.dtype, lambda: np.load(path).view(dtype), lambda: stored
        ),
        axes=axes,
        has_alpha=has_alpha,
        is_alpha_doubtful=can_test_alpha and not _resembles_alpha(mapping[..., 3]),
    )


def write(datasets: Sequence[ImageDataset], path: Path, suffix: str) -> list[str]:
    [dataset] = datasets
    pixels = dataset.pixels
    with path.open("wb") as file:
        header = {"descr": pixels.dtype.str, "fortran_order": False, "shape": pixels.shape}
        np.lib.format.write_array_header_1_0(file, header)
        write_samples(pixels, file, pixels.dtype)
    return []
