"""White levels, and the sRGB transfer function (IEC 61966-2-1)."""

import numpy as np

FLOAT_WHITE_LEVELS = (1.0, 255.0, 65535.0)
MAX_OVERSHOOT = 2  # noise and ringing take floats beyond their white level, up to this factor


def infer_white_level(dtype: np.dtype, maximum: float) -> float:
    """Return the largest value of an integer dtype, or the usual range that holds some floats."""
    if dtype.kind in "iu":
        return float(np.iinfo(dtype).max)
    fitting = (white for white in FLOAT_WHITE_LEVELS if maximum <= MAX_OVERSHOOT * white)
    return next(fitting, maximum)


def decode_srgb(encoded: np.ndarray, white: float) -> np.ndarray:
    """Convert to linear intensity on the same scale, from 0 to `white`."""
    fraction = encoded / white
    return white * np.where(
        fraction > 0.04045, ((np.abs(fraction) + 0.055) / 1.055) ** 2.4, fraction / 12.92
    )


def encode_srgb(linear: np.ndarray, white: float) -> np.ndarray:
    fraction = linear / white
    return white * np.where(
        fraction > 0.0031308, 1.055 * np.abs(fraction) ** (1 / 2.4) - 0.055, fraction * 12.92
    )
