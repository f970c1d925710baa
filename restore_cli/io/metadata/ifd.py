"""Image file directories (TIFF 6.0 section 2, and BigTIFF), as untyped tags.

Pillow and tifffile convert tag values to Python objects, and writing those back changes types and
moves maker notes, which hold absolute offsets. Here a value is a view of the file's own bytes.
"""

from collections.abc import Buffer
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SIGNED_RATIONAL, DOUBLE = 1, 2, 3, 4, 5, 7, 10, 12
LONG8, IFD, IFD8, UTF8 = 16, 13, 18, 129
RATIONAL_TYPES = (RATIONAL, SIGNED_RATIONAL)
DTYPES = {
    **dict.fromkeys((BYTE, ASCII, UNDEFINED, UTF8), "u1"),
    **dict.fromkeys((LONG, RATIONAL, IFD), "u4"),
    **dict.fromkeys((LONG8, IFD8), "u8"),
    **{SHORT: "u2", 6: "i1", 8: "i2", 9: "i4", SIGNED_RATIONAL: "i4", 11: "f4", DOUBLE: "f8"},
    17: "i8",
}
EXIF_POINTER, GPS_POINTER, INTEROPERABILITY_POINTER = 34665, 34853, 40965
# The directories that each directory may point to. `None` is an image's own.
CHILD_POINTERS = {None: (EXIF_POINTER, GPS_POINTER), EXIF_POINTER: (INTEROPERABILITY_POINTER,)}


def _get_item_length(data_type: int) -> int:
    return 2 if data_type in RATIONAL_TYPES else 1


class Tag(NamedTuple):
    data_type: int
    values: np.ndarray  # a rational is two of them

    @classmethod
    def from_bytes(cls, data: bytes, data_type: int = BYTE) -> Tag:
        return cls(data_type, np.frombuffer(data, np.uint8))

    @classmethod
    def from_text(cls, text: bytes) -> Tag:
        return cls.from_bytes(text + b"\0", ASCII)

    @property
    def item_count(self) -> int:
        return len(self.values) // _get_item_length(self.data_type)

    def get_text(self) -> bytes:
        return self.values.tobytes().rstrip(b"\0")


@dataclass
class Directory:
    tags: dict[int, Tag] = field(default_factory=dict)
    children: dict[int, Directory] = field(default_factory=dict)  # by the code of their pointer
    next_offset: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # a view, if present
    invalid_codes: list[int] = field(default_factory=list)

    def get_integer(self, code: int, default: int) -> int:
        tag = self.tags.get(code)
        return int(tag.values[0]) if tag and tag.data_type in (SHORT, LONG) else default


@dataclass(frozen=True)
class DirectoryCodec:
    byteorder: Literal["<", ">"]
    is_bigtiff: bool = False

    @property
    def _offset_dtype(self) -> np.dtype:
        return np.dtype(self.byteorder + ("u8" if self.is_bigtiff else "u4"))

    @property
    def _count_dtype(self) -> np.dtype:
        return np.dtype(self.byteorder + ("u8" if self.is_bigtiff else "u2"))

    @property
    def _entry_dtype(self) -> np.dtype:
        return np.dtype([("", self.byteorder + "u2")] * 2 + [("", self._offset_dtype)] * 2)

    def unpack(self, buffer: Buffer, offset: int, pointer: int | None = None) -> Directory:
        """Read a directory and its children. Raise `ValueError` if it lies outside `buffer`."""
        entry_count = int(np.frombuffer(buffer, self._count_dtype, 1, offset)[0])
        end = offset + self._count_dtype.itemsize
        directory, inline_size = Directory(), self._offset_dtype.itemsize
        for entry in np.frombuffer(buffer, self._entry_dtype, entry_count, end):
            code, data_type, count, value_offset = entry.tolist()
            end += self._entry_dtype.itemsize
            try:
                dtype = np.dtype(self.byteorder + DTYPES[data_type])
                count *= _get_item_length(data_type)
                start = value_offset if count * dtype.itemsize > inline_size else end - inline_size
                values = np.frombuffer(buffer, dtype, count, start)
                if count and code in CHILD_POINTERS.get(pointer, ()):
                    directory.children[code] = self.unpack(buffer, int(values[0]), code)
                    directory.invalid_codes += directory.children[code].invalid_codes
                elif count:
                    directory.tags.setdefault(code, Tag(data_type, values))
            except KeyError, ValueError, OverflowError:
                directory.invalid_codes.append(code)
        if end + inline_size <= memoryview(buffer).nbytes:
            directory.next_offset = np.frombuffer(buffer, self._offset_dtype, 1, end)
        return directory

    def pack_values(self, tag: Tag) -> bytes:
        return tag.values.astype(self.byteorder + DTYPES[tag.data_type]).tobytes()

    def make_pointer(self, offset: int) -> Tag:
        return Tag(LONG8 if self.is_bigtiff else LONG, np.array([offset]))

    def pack(self, directory: Directory, offset: int) -> bytes:
        """Return the bytes of a directory and its children, to be stored at the even `offset`."""
        codes, inline_size = (
            sorted(directory.tags | directory.children),
            self._offset_dtype.itemsize,
        )
        entries = bytearray(np.array(len(codes), self._count_dtype).tobytes())
        heap_offset = offset + len(entries) + len(codes) * self._entry_dtype.itemsize + inline_size
        heap = bytearray()
        for code in codes:
            if code in directory.children:
                tag = self.make_pointer(heap_offset + len(heap))
                heap += self.pack(directory.children[code], heap_offset + len(heap))
            else:
                tag = directory.tags[code]
            data = self.pack_values(tag)
            fields = (code, tag.data_type, tag.item_count, heap_offset + len(heap))
            entries += np.array(fields, self._entry_dtype).tobytes()
            if len(data) > inline_size:
                heap += data + bytes(len(data) % 2)
            else:
                entries[-inline_size:] = data.ljust(inline_size, b"\0")
        return bytes(entries + bytes(inline_size) + heap)
