"""Arrays that are read and written by slices: uncompressed in a file, or views of such arrays."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import IO, Literal
lazy import tempfile

import numpy as np

from restore_cli.engine.core.regions import ArraySource, iter_chunks

MAX_MAPPED_BYTES = 1 << 24  # the pages of a mapped file count as resident memory


class ScratchFile:
    """An unnamed temporary file, which is removed however the process ends."""

    def __init__(self, directory: str | None = None) -> None:
        self.file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> DiskArray:
        """Append a zero-filled array."""
        offset, size = self.file.seek(0, os.SEEK_END), prod(shape) * np.dtype(dtype).itemsize
        self.file.truncate(offset + size)
        if hasattr(os, "posix_fallocate"):  # a full disk under a mapping raises SIGBUS
            os.posix_fallocate(self.file.fileno(), offset, size)
        return DiskArray(self, offset, np.dtype(dtype), shape)


@dataclass(frozen=True)
class DiskArray:
    file: str | ScratchFile
    offset: int
    stored_dtype: np.dtype
    shape: tuple[int, ...]
    order: Literal["C", "F"] = "C"

    @property
    def dtype(self) -> np.dtype:
        return self.stored_dtype.newbyteorder("=")

    def _iter_views(
        self, index: tuple, mode: Literal["r", "r+"]
    ) -> Iterator[tuple[np.ndarray, tuple]]:
        """Yield new mappings of blocks of `self[index]`, each with its index in that selection."""
        file = self.file if isinstance(self.file, str) else self.file.file

        def map_selection() -> np.ndarray:
            mapping = np.memmap(file, self.stored_dtype, mode, self.offset, self.shape, self.order)
            return mapping[index]

        view = map_selection()
        axis = int(np.argmax(np.multiply(view.strides, np.subtract(view.shape, 1))))
        step = max(1, MAX_MAPPED_BYTES // view.strides[axis])
        for start in range(0, view.shape[axis], step):
            block = (*[slice(None)] * axis, slice(start, start + step))
            yield map_selection()[block], block

    def _get_selection_shape(self, index: tuple) -> tuple[int, ...]:
        return np.broadcast_to(0, self.shape)[index].shape

    def __getitem__(self, index: tuple) -> np.ndarray:
        values = np.empty(self._get_selection_shape(index), self.dtype)
        for view, block in self._iter_views(index, "r"):
            values[block] = view
        return values

    def __setitem__(self, index: tuple, values: np.typing.ArrayLike) -> None:
        values = np.broadcast_to(values, self._get_selection_shape(index))
        for view, block in self._iter_views(index, "r+"):
            view[...] = values[block]


@dataclass(frozen=True)
class MappedArray:
    """An array whose values are converted as they are read."""

    source: ArraySource
    convert: Callable[[np.ndarray, tuple], np.ndarray]  # takes the values and their index
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def __getitem__(self, index: tuple) -> np.ndarray:
        return self.convert(self.source[index], index)


@dataclass(frozen=True)
class TransposedArray:
    """An array with its axes in another order. An index has a slice for every axis."""

    source: ArraySource
    order: Sequence[int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.source.shape[axis] for axis in self.order)

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, index: tuple) -> np.ndarray:
        source_index = tuple(index[axis] for axis in np.argsort(self.order))
        return self.source[source_index].transpose(self.order)


def sort_axes(source: ArraySource, axes: str, label_order: str) -> tuple[ArraySource, list[int]]:
    """Return a view whose axes follow `label_order`, and the source's axis for each of them."""
    order = sorted(range(len(axes)), key=lambda axis: label_order.index(axes[axis]))
    return TransposedArray(source, order), order


def copy_array[Target: (np.ndarray, DiskArray)](source: ArraySource, target: Target) -> Target:
    for index in iter_chunks(source.shape):
        target[index] = source[index]
    return target


def read_array(source: ArraySource) -> np.ndarray:
    return copy_array(source, np.empty(source.shape, source.dtype))


def write_samples(source: ArraySource, file: IO[bytes], stored_dtype: np.dtype) -> None:
    """Write the samples in C order, with no header."""
    for index in iter_chunks(source.shape):
        file.write(np.ascontiguousarray(source[index], stored_dtype).data)


def iter_row_blocks(source: ArraySource, row_axis: int, row_count: int) -> Iterator[np.ndarray]:
    """Yield each plane in blocks of up to `row_count` rows, without the axes before `row_axis`."""
    shape = source.shape
    trailing = [slice(None)] * (len(shape) - row_axis - 1)
    for plane in np.ndindex(shape[:row_axis]):
        for start in range(0, shape[row_axis], row_count):
            index = (*(slice(i, i + 1) for i in plane), slice(start, start + row_count), *trailing)
            yield source[index][(0,) * row_axis]
