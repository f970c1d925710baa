"""From the pages of a TIFF file to pixel values, through tifffile."""

import logging
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from restore_cli.engine.core.regions import ArraySource
from restore_cli.errors import RestoreError
from restore_cli.io.dataset import LazyPixels
from restore_cli.io.disk_array import DiskArray, MappedArray, ScratchFile

type Decoder = Callable[[np.ndarray], np.ndarray]

READ_BUFFER_SIZE = 1 << 24
# tifffile logs these, and continues with fewer pages or with zeros. The reader checks an OME
# series itself, because a fault in one leaves the others readable.
DATA_LOSS_MESSAGES = (
    r"invalid page offset|invalid offset to|corrupted tag list|truncated (tile|strip)"
    r"|(ImageJ series|MMStack) is missing"
)


@contextmanager
def capture_log() -> Iterator[list[str]]:
    """Collect what tifffile logs in this thread, and raise `RestoreError` if it lost data."""
    messages, thread = [], threading.get_ident()

    def intercept(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            messages.append(re.sub(r"^<.*?> ", "", record.getMessage()))
        return record.thread != thread

    logger = logging.getLogger("tifffile")
    logger.addFilter(intercept)
    try:
        yield messages
    finally:
        logger.removeFilter(intercept)
    for message in messages:
        if re.search(DATA_LOSS_MESSAGES, message):
            raise RestoreError(f"the file is truncated or damaged ({message})")


@contextmanager
def reopen_file(file: TiffFile) -> Iterator[list[str]]:
    """Open a file whose structure has already been parsed, and capture its log."""
    file.filehandle.open()
    with file, capture_log() as messages:
        yield messages


def get_photometric_decoder(page: TiffPage, has_display_table: bool) -> Decoder | None:
    """Return the function from stored samples to intensities, or `None` if they are that already.

    With `has_display_table`, as in ImageJ and OME files, a palette or an inversion only says how
    to show the measured values.
    """
    photometric = page.photometric
    if photometric == PHOTOMETRIC.PALETTE and not has_display_table and page.colormap is not None:
        colors = page.colormap.T
        # Programs widen 8-bit colors by shifting, by repeating the byte, or not at all.
        if colors.max() < 256 or np.isin(colors % 256, (0, 255)).all() or not (colors % 257).any():
            colors = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
        return lambda samples: colors[samples.astype(np.intp)]
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # its decoder returns RGB
    if photometric > PHOTOMETRIC.PALETTE and not (photometric == PHOTOMETRIC.YCBCR and is_jpeg):
        name = "CMYK" if photometric == PHOTOMETRIC.SEPARATED else PHOTOMETRIC(photometric).name
        raise RestoreError(f"the color space is {name}, which is not supported; convert it to RGB")
    is_inverted = photometric == PHOTOMETRIC.MINISWHITE and not has_display_table
    if page.bitspersample == 1:
        return lambda samples: (samples != is_inverted) * np.uint8(255)
    if is_inverted and page.samplesperpixel > 1:
        raise RestoreError("the image is min-is-white with extra samples, which is not supported")
    if is_inverted:
        maximum = 2**page.bitspersample - 1
        return lambda samples: {"u": maximum, "i": -1}.get(samples.dtype.kind, 1) - samples
    return None


def _decode_to_disk(members: Sequence[TiffPageSeries], shape: tuple[int, ...]) -> DiskArray:
    """Decode strip by strip, or tile by tile, into a scratch file."""
    pages = [page for series in members for page in series.pages]
    keyframe = members[0].keyframe
    store = ScratchFile().allocate((len(pages), *keyframe.shaped), members[0].dtype)
    for page_index, page in enumerate(pages):
        assert page is not None
        handle = page.parent.filehandle  # of a companion file, in a multi-file series
        was_closed = handle.closed
        handle.open()
        segments = page.segments(maxworkers=1, buffersize=READ_BUFFER_SIZE)
        for values, (sample, *corner, _), segment_shape in segments:
            extents = zip(corner, segment_shape, keyframe.shaped[1:], strict=False)
            box = [slice(start, min(start + length, end)) for start, length, end in extents]
            store[page_index, sample, *box] = (
                keyframe.nodata  # the segment of a sparse file
                if values is None
                else values[tuple(slice(part.stop - part.start) for part in box)]
            )
        if was_closed:
            handle.close()
    return DiskArray(store.file, store.offset, store.stored_dtype, shape)


def make_lazy_pixels(
    file: TiffFile, members: Sequence[TiffPageSeries], decoder: Decoder | None
) -> LazyPixels:
    """Describe one series, or several of one shape as a stack. `file` is open."""
    series, container = members[0], members[0].keyframe.parent
    shape = series.shape if len(members) == 1 else (len(members), *series.shape)
    offset = series.dataoffset if len(members) == 1 and not series.transform else None
    if offset is None:
        pages = filter(None, [members[0].pages[0], members[-1].pages[-1]])
        extents = [(p.parent, np.max(np.add(p.dataoffsets, p.databytecounts))) for p in pages]
    else:
        extents = [(container, offset + series.nbytes)]
    if any(end > parent.filehandle.size for parent, end in extents):
        raise RestoreError("the file is truncated")
    pixel = np.zeros((), series.dtype)
    pixel = decoder(pixel) if decoder else pixel

    def open_samples() -> DiskArray:
        if offset is None:
            with reopen_file(file):
                return _decode_to_disk(members, shape)
        dtype = series.dtype.newbyteorder(container.byteorder)
        return DiskArray(container.filehandle.path, offset, dtype, shape)

    def read_all() -> np.ndarray:
        if offset is None:
            with reopen_file(file):
                arrays = [member.asarray() for member in members]
            samples = (arrays[0] if len(arrays) == 1 else np.stack(arrays)).reshape(shape)
        else:  # `asarray` would apply the offset to `file`, even if a companion holds the series
            samples = open_samples()[(slice(None),) * len(shape)]
        return decoder(samples) if decoder else samples

    def open_lazy() -> ArraySource:
        if decoder is None:
            return open_samples()
        return MappedArray(open_samples(), lambda samples, _index: decoder(samples), pixel.dtype)

    # A palette adds an axis, and only `asarray` applies a vendor's transform of the values.
    can_slice = not (pixel.ndim or series.transform)
    return LazyPixels(
        (*shape, *pixel.shape), pixel.dtype, read_all, open_lazy if can_slice else None
    )
