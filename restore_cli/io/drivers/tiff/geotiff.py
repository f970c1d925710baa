"""The tags of GeoTIFF (OGC 19-008r4) and of GDAL."""

import re

import numpy as np

from restore_cli.io.metadata.ifd import DOUBLE, Tag

PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, RPC_COEFFICIENTS = 33550, 33922, 34264, 50844
GDAL_METADATA, GDAL_NODATA = 42112, 42113
GEOREFERENCE_TAGS = (PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, RPC_COEFFICIENTS, 34735, 34736, 34737)
TAGS = (*GEOREFERENCE_TAGS, GDAL_METADATA, GDAL_NODATA)


def parse_nodata(tag: Tag, dtype: np.dtype) -> float | None:
    """Return the value as the samples store it, or `None` for NaN, which needs no tag."""
    value = float(tag.get_text().replace(b",", b"."))
    if dtype.kind == "f" and np.isfinite(value):
        # -3.40282e+38 and the like are the type's extreme, printed with too few digits.
        is_extreme = np.isclose(abs(value), float(np.finfo(dtype).max), 1e-5)
        value = float(np.copysign(np.finfo(dtype).max, value) if is_extreme else dtype.type(value))
    return None if np.isnan(value) else value


def format_nodata(value: float) -> Tag:
    return Tag.from_text(b"%.17g" % value)


def refresh_tags(tags: dict[int, Tag], x: int, y: int, is_rescaled: bool) -> dict[int, Tag]:
    """Update the tags for new values, and for a frame that starts at column `x` and row `y`."""
    updated = {
        code: Tag(DOUBLE, tags[code].values.astype(float))
        for code in (TIE_POINTS, TRANSFORMATION, RPC_COEFFICIENTS)
        if code in tags and (x or y)
    }
    if TIE_POINTS in updated:
        points = updated[TIE_POINTS].values.reshape(-1, 6)
        if PIXEL_SCALE in tags:  # many readers expect the tie point to stay at pixel (0, 0)
            points[:, 3:5] += tags[PIXEL_SCALE].values[:2] * (x, -y)
        else:
            points[:, :2] -= (x, y)
    if TRANSFORMATION in updated:
        matrix = updated[TRANSFORMATION].values.reshape(4, 4)
        matrix[:, 3] = matrix @ (x, y, 0, 1)
    if RPC_COEFFICIENTS in updated:
        updated[RPC_COEFFICIENTS].values[2:4] -= (y, x)  # LINE_OFF and SAMP_OFF
    if GDAL_METADATA in tags:
        names = rb"STATISTICS_\w+" + rb"|SCALE|OFFSET|UNITTYPE" * is_rescaled
        pattern = rb'\s*<Item name="(?:%b)"[^>]*>[^<]*</Item>' % names
        updated[GDAL_METADATA] = Tag.from_text(re.sub(pattern, b"", tags[GDAL_METADATA].get_text()))
    return tags | updated
