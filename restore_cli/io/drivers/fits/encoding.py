"""One image HDU, written by slices. astropy can only write an array that is in memory."""

import zlib
from math import prod
from typing import IO

import numpy as np
from astropy.io import fits

from restore_cli.engine.core.regions import STRIP_SAMPLES, ArraySource
from restore_cli.io.disk_array import iter_row_blocks, write_samples
from restore_cli.io.drivers.fits import keywords
from restore_cli.io.drivers.fits.reader import BLOCK_SIZE

type Cards = dict[str, object]

GZIP_WINDOW_BITS = 31
MAX_32_BIT_HEAP_INPUT = 1 << 30  # leaves a margin under 2**31 for incompressible tiles
CHECKSUM_EXCLUDED_CHARACTERS = b":;<=>?@[\\]^_`"


def _describe_array(pixels: ArraySource, prefix: str = "") -> Cards:
    bitpix = 8 * pixels.dtype.itemsize * (-1 if pixels.dtype.kind == "f" else 1)
    lengths = {f"{prefix}NAXIS{axis}": n for axis, n in enumerate(reversed(pixels.shape), 1)}
    return {f"{prefix}BITPIX": bitpix, f"{prefix}NAXIS": len(pixels.shape), **lengths}


def _get_descriptor_dtype(pixels: ArraySource) -> np.dtype:
    size = prod(pixels.shape) * pixels.dtype.itemsize
    return np.dtype(">i4" if size <= MAX_32_BIT_HEAP_INPUT else ">i8")


def _describe_tile_table(pixels: ArraySource) -> Cards:
    """Lossless compression with one tile for each row (FITS Standard 4.0, section 10)."""
    descriptor_size = _get_descriptor_dtype(pixels).itemsize
    return {
        **{"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": 2 * descriptor_size},
        **{"NAXIS2": prod(pixels.shape[:-1]), "PCOUNT": 0, "GCOUNT": 1, "TFIELDS": 1},
        **{"TTYPE1": "COMPRESSED_DATA", "TFORM1": "1PB" if descriptor_size == 4 else "1QB"},
        **{"ZIMAGE": True, **_describe_array(pixels, "Z"), "ZTILE1": pixels.shape[-1]},
        **{f"ZTILE{axis}": 1 for axis in range(2, len(pixels.shape) + 1)},
        **{"ZCMPTYPE": "GZIP_2", "ZQUANTIZ": "NONE"},
    }


def _write_tiles(file: IO[bytes], pixels: ArraySource, header: fits.Header) -> None:
    """Write the table and its heap, and set their sizes in `header`."""
    dtype, width, start = pixels.dtype.newbyteorder(">"), pixels.shape[-1], file.tell()
    file.seek(header["NAXIS1"] * header["NAXIS2"], 1)
    sizes = []
    row_count = max(1, STRIP_SAMPLES // width) if len(pixels.shape) > 1 else width
    for block in iter_row_blocks(pixels, max(len(pixels.shape) - 2, 0), row_count):
        # GZIP_2 groups the bytes by significance.
        rows = np.ascontiguousarray(block, dtype).view("u1").reshape(-1, width, dtype.itemsize)
        sizes += [file.write(zlib.compress(row.T.tobytes(), 1, GZIP_WINDOW_BITS)) for row in rows]
    end = file.tell()
    file.seek(start)
    descriptors = np.column_stack([sizes, np.cumsum(sizes) - sizes])
    file.write(descriptors.astype(_get_descriptor_dtype(pixels)).tobytes())
    file.seek(end)
    header["PCOUNT"], header["TFORM1"] = sum(sizes), f"{header['TFORM1']}({max(sizes)})"


def _add_words(data: bytes, total: int) -> int:
    """Add big-endian 32-bit words to `total` in ones' complement arithmetic."""
    total += int(np.frombuffer(data, ">u4").sum(dtype=np.uint64))
    return total and (total - 1) % 0xFFFFFFFF + 1


def _encode_checksum(value: int) -> str:
    """FITS Standard 4.0, appendix J."""
    columns = []
    for byte in value.to_bytes(4):
        codes = [byte // 4 + ord("0") + byte % 4 * (index == 0) for index in range(4)]
        for i in (0, 2):
            while any(code in CHECKSUM_EXCLUDED_CHARACTERS for code in codes[i : i + 2]):
                codes[i : i + 2] = codes[i] + 1, codes[i + 1] - 1
        columns.append(codes)
    text = "".join(chr(code) for row in zip(*columns, strict=True) for code in row)
    return text[-1] + text[:-1]


def encode_header(header: fits.Header) -> bytes:
    return header.tostring().encode("ascii", "replace")


def write_image_hdu(
    file: IO[bytes],
    pixels: ArraySource,
    metadata: fits.Header,
    *,
    compress: bool = False,
    add_checksum: bool = False,
) -> None:
    """Append an image to `file`, which is open for reading too. The first is the primary HDU."""
    start = file.tell()
    if compress:
        structure = _describe_tile_table(pixels)
    elif start:
        structure = {"XTENSION": "IMAGE", **_describe_array(pixels), "PCOUNT": 0, "GCOUNT": 1}
    else:
        structure = {"SIMPLE": True, **_describe_array(pixels), "EXTEND": True}
    checksums: Cards = {"CHECKSUM": "0" * 16, "DATASUM": "0"} if add_checksum else {}
    metadata = keywords.remove_keywords(metadata, keywords.STRUCTURAL_KEYWORDS, *structure)
    header = fits.Header([*structure.items(), *metadata.cards, *checksums.items()])
    data_start = start + file.write(encode_header(header))
    if compress:
        _write_tiles(file, pixels, header)
    else:
        write_samples(pixels, file, pixels.dtype.newbyteorder(">"))
    file.write(bytes(-file.tell() % BLOCK_SIZE))
    end = file.tell()
    if add_checksum:
        file.seek(data_start)
        data_sum = 0
        while data := file.read(4 * STRIP_SAMPLES):
            data_sum = _add_words(data, data_sum)
        header["DATASUM"] = str(data_sum)
        header["CHECKSUM"] = _encode_checksum(
            _add_words(encode_header(header), data_sum) ^ 0xFFFFFFFF
        )
    file.seek(start)
    file.write(encode_header(header))
    file.seek(end)
