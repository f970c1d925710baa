"""Photoshop's image resource blocks, which are how JPEG and PNG hold IPTC.

A resource is kept as its padded name, length and padded data, under its identifier.
"""

import struct

SIGNATURE = b"8BIM"
IPTC = 0x0404
# The resolution, thumbnails, and copies of the ICC profile, EXIF and XMP.
STALE_RESOURCES = (0x03ED, 0x0409, 0x040C, 0x040F, 0x0422, 0x0423, 0x0424)
PATH_RESOURCES = range(0x07D0, 0x0BB8)  # in coordinates relative to the stored frame


def _get_data_extent(resource: bytes, start: int = 0) -> tuple[int, int]:
    length_offset = start + (resource[start] + 2) // 2 * 2
    return length_offset + 4, int.from_bytes(resource[length_offset : length_offset + 4])


def unpack_resources(block: bytes) -> dict[int, bytes]:
    resources, offset = {}, 0
    while block.startswith(SIGNATURE, offset) and len(block) >= offset + 12:
        identifier, start = int.from_bytes(block[offset + 4 : offset + 6]), offset + 6
        data_offset, length = _get_data_extent(block, start)
        offset = data_offset + length + length % 2
        if identifier not in STALE_RESOURCES and data_offset + length <= len(block):
            resources[identifier] = block[start:offset].ljust(offset - start, b"\0")
    return resources


def pack_resources(resources: dict[int, bytes]) -> bytes:
    return b"".join(SIGNATURE + key.to_bytes(2) + value for key, value in resources.items())


def wrap_iptc(records: bytes) -> dict[int, bytes]:
    return {IPTC: struct.pack(">HI", 0, len(records)) + records + bytes(len(records) % 2)}


def get_iptc(resources: dict[int, bytes]) -> bytes | None:
    if IPTC not in resources:
        return None
    offset, length = _get_data_extent(resources[IPTC])
    return resources[IPTC][offset : offset + length]
