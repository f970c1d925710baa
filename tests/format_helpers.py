"""Options, sample files and readers for the tests of the file formats."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageCms

from restore_cli.io import images

COPY_OPTIONS = "--psf none --sigma 0"  # with `degrade`, this only reads and writes
CAR_OPTIONS = "--psf gaussian:sigma=1 --prior car"
CROP_OPTIONS = "--psf box:size=5 --boundary crop --sigma 0"  # removes 2 pixels from each edge
ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
IPTC_RECORDS = b"\x1c\x02\x00\x00\x02\x00\x04\x1c\x02\x74\x00\x07Example"  # a copyright notice


def make_xmp(attributes=b'xmp:Rating="5"', elements=b""):
    return (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF><rdf:Description %b>%b</rdf:Description>'
        b"</rdf:RDF></x:xmpmeta>" % (attributes, elements)
    )


def make_samples(shape, dtype):
    """Return random values over the whole range of an integer dtype, or of about ±3000."""
    rng, dtype = np.random.default_rng(1), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(0, 1e3, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.name).astype(dtype)


def make_smooth_image(shape, dtype="u2"):
    """Return values from about 40 to 210, which a restoration keeps within any dtype's range."""
    phase = sum(np.indices(shape)) / 5
    return (125 + 80 * np.sin(phase) + np.random.default_rng(1).normal(0, 2, shape)).astype(dtype)


def make_thumbnail():
    buffer = io.BytesIO()
    Image.fromarray(make_samples((16, 16), "u1")).save(buffer, "JPEG")
    return buffer.getvalue()


def read_eager_and_lazy(path, hdu=None):
    """Return the pixels, after asserting that reading by slices gives the same values."""
    pixels = images.read_image(path, hdu).pixels
    lazy = images.load_pixels(images.read_header(path, hdu), memory_limit=8 * pixels.nbytes).pixels
    assert np.array_equal(lazy[(slice(None),) * pixels.ndim], pixels, equal_nan=True)
    return pixels


def make_png(width, height, bit_depth, color_type, rows, interlaced=0, **chunks):
    def pack_chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    chunks = {
        "IHDR": struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, interlaced),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)),
        "IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(pack_chunk(k.encode(), v) for k, v in chunks.items())
