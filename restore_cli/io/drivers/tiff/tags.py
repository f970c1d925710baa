"""Which TIFF tags pass from an input to an output, and as which kind of metadata."""

import tifffile

from restore_cli.io.metadata.exif import ORIENTATION, RESOLUTION_UNIT, X_RESOLUTION, Y_RESOLUTION
from restore_cli.io.metadata.ifd import IFD, IFD8, Directory, Tag

DESCRIPTION, COLOR_MAP, XMP, IPTC, PHOTOSHOP, ICC_PROFILE = 270, 320, 700, 33723, 34377, 34675
IMAGEJ_TAGS = (50838, 50839)
RESOLUTION_TAGS = (X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT)
# The storage and statistics of the samples, and the software: the writer's own to state.
STRUCTURAL_TAGS = frozenset(
    {254, 255, 256, 257, 258, 259, 262, 263, 264, 265, 266, 273, 277, 278, 279, 280, 281, 284}
    | {288, 289, 292, 293, 297, 305, 317, 322, 323, 324, 325, 330, 338, 339, 340, 341, 347}
    | {*range(512, 522), *range(529, 533), *range(32995, 32999), 50674}
)
# What EXIF's main directory shares with TIFF: names, dates, authors and ratings.
DESCRIPTIVE_TAGS = frozenset(
    {269, DESCRIPTION, 271, 272, 306, 315, 316, 318, 319, 18246, 18249, 33432, *range(40091, 40096)}
)
PORTABLE_TAGS = frozenset(
    {*DESCRIPTIVE_TAGS, *RESOLUTION_TAGS, ORIENTATION, XMP, IPTC, PHOTOSHOP, ICC_PROFILE, COLOR_MAP}
)
# Vendors' structures that hold file offsets, or layers with the original pixels.
UNCOPYABLE_TAGS = frozenset({400, *tifffile.TIFF.TAG_READERS} - {301, *IMAGEJ_TAGS})


def get_tag_name(code: int) -> str:
    return f"the TIFF tag {tifffile.TIFF.TAGS.get(code) or code}"


def split_private_tags(directory: Directory) -> tuple[dict[int, Tag], list[int]]:
    """Return the tags that only a TIFF file can keep, and the codes of those that none can."""
    private = {
        code: tag
        for code, tag in directory.tags.items()
        if code not in STRUCTURAL_TAGS and code not in PORTABLE_TAGS
    }
    uncopyable = [
        code
        for code, tag in private.items()
        if code in UNCOPYABLE_TAGS or tag.data_type in (IFD, IFD8)
    ]
    return {code: tag for code, tag in private.items() if code not in uncopyable}, uncopyable
