"""One pass over the whole image: its range and its clipping."""

from dataclasses import dataclass

import numpy as np

from restore_cli.engine.core.regions import iter_strips
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.errors import RestoreError

# The side of the smallest square at the maximum that shows clipping. With 8 bits, noise alone
# puts a few neighbors there. Benchmark: `robustness`.
MIN_PLATEAU_SIZE, MIN_8_BIT_PLATEAU_SIZE = 2, 4


@dataclass(frozen=True)
class ImageStatistics:
    """Of the valid samples, in the file's units."""

    minimum: float
    maximum: float
    has_plateau: bool  # at the maximum
    is_constant: bool  # each plane has one color
    is_gray: bool  # there are several channels, and all are equal


def _has_plateau(is_maximum: np.ndarray, dtype: np.dtype) -> bool:
    if np.count_nonzero(is_maximum) < MIN_PLATEAU_SIZE**2:
        return False
    for _ in range((MIN_8_BIT_PLATEAU_SIZE if dtype.itemsize == 1 else MIN_PLATEAU_SIZE) - 1):
        is_maximum = is_maximum[..., 1:] & is_maximum[..., :-1]
        if is_maximum.shape[-2] > 1:
            is_maximum = is_maximum[..., 1:, :] & is_maximum[..., :-1, :]
    return bool(is_maximum.any())


def compute_statistics(image: MaskedImage) -> ImageStatistics:
    minimum, maximum, has_plateau = np.inf, -np.inf, False
    is_constant, is_gray = True, image.shape[1] > 1
    constants: dict[tuple[int, int], float] = {}  # by plane and channel
    for region in iter_strips(image.shape, image.content_box):
        patches = image.read([region])
        strip, mask = patches.pixels, patches.mask
        is_gray = is_gray and all(
            np.array_equal(array[:, 0], array[:, channel])
            for array in ([strip] if mask is None else [strip, mask])
            for channel in range(1, strip.shape[1])
        )
        for channel in range(strip.shape[1] if is_constant else 0):
            values = strip[0, channel] if mask is None else strip[0, channel][~mask[0, channel]]
            if is_constant and values.size:
                constant = constants.setdefault((region[0].start, channel), values.flat[0])
                is_constant = bool((values == constant).all())
        if not (valid := strip if mask is None else strip[~mask]).size:
            continue
        minimum, strip_maximum = min(minimum, float(valid.min())), valid.max()
        if strip_maximum >= maximum:
            is_maximum = strip == strip_maximum
            is_maximum = is_maximum if mask is None else is_maximum & ~mask
            has_plateau = has_plateau and strip_maximum == maximum
            has_plateau = has_plateau or _has_plateau(is_maximum, strip.dtype)
            maximum = float(strip_maximum)
    if maximum < minimum:
        raise RestoreError("no sample inside the constant border is valid")
    return ImageStatistics(minimum, maximum, has_plateau, is_constant, is_gray)
