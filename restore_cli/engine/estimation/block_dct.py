"""The DCT of small blocks, without SciPy's import."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

BLOCK_SIZE = 8


def make_dct_matrix(length: int) -> np.ndarray:
    """Return the orthonormal DCT-II matrix."""
    cosines = np.cos(np.pi * np.outer(np.arange(length), np.arange(length) + 0.5) / length)
    return (cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).astype(np.float32)


def extract_blocks(array: np.ndarray, shape: tuple[int, ...], stride: int) -> np.ndarray:
    """Return flattened blocks of the last two axes, one in each row."""
    windows = sliding_window_view(array, shape, (-2, -1))[..., ::stride, ::stride, :, :]
    return windows.reshape(-1, prod(shape))
