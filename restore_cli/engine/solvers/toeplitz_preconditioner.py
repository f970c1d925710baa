"""The preconditioner for the unknown boundary.

The margin along one axis is a band that spans the periodic grid. The system is shift-invariant
along the band, so an FFT leaves one small Toeplitz system across it for each frequency, and those
are solved exactly. Only the corners, where bands cross, are left to conjugate gradients.
"""

from functools import partial

import numpy as np

from restore_cli.engine.core.blockwise import map_blocks
from restore_cli.engine.core.regions import index_axis
from restore_cli.engine.core.transforms import next_fast_len

DIAGONAL_LOADING = 40  # machine epsilons, so that rounding cannot make a matrix indefinite

# NumPy stays in float32 only when it normalizes.
fft, ifft = (partial(transform, norm="ortho") for transform in (np.fft.fft, np.fft.ifft))


def run_levinson_recursion(columns: np.ndarray) -> np.ndarray:
    """Return the first column of each inverse, given that of each Hermitian Toeplitz matrix."""
    solution = np.zeros_like(columns)
    solution[:, 0] = 1
    error, backward = columns[:, 0].real.copy(), columns[:, :0:-1].conj().copy()
    for order in range(1, columns.shape[1]):
        reflection = -np.vecdot(backward[:, -order:], solution[:, :order]) / error
        solution[:, 1 : order + 1] += reflection[:, None] * solution[:, order - 1 :: -1].conj()
        error *= 1 - np.abs(reflection) ** 2
    return solution / error[:, None]


class ToeplitzPreconditioner:
    """Solves Rx = b on the indices from `start` along `axis`, given R's impulse response."""

    def __init__(self, response: np.ndarray, axis: int, start: int) -> None:
        self.axis, self.region = axis, index_axis(axis, slice(start, None))
        self.width = response.shape[axis] - start
        self.fft_length = next_fast_len(2 * self.width - 1)
        lags = np.moveaxis(response, axis, -1)[..., : self.width].astype(np.float64)
        self.other_shape, self.other_axes = lags.shape[:-1], tuple(range(-lags.ndim, -1))
        columns = np.fft.rfftn(lags, axes=self.other_axes).reshape(-1, self.width)
        loading = DIAGONAL_LOADING * np.finfo(response.dtype).eps * abs(lags.flat[0]) + 1e-30
        columns[:, 0] = columns[:, 0].real + loading
        self.factors = np.empty((2, len(columns), self.fft_length), np.result_type(response, 1j))
        map_blocks(self._factorize, self.factors, columns)

    def _factorize(self, factors: np.ndarray, columns: np.ndarray) -> None:
        first = run_levinson_recursion(columns)
        first /= np.sqrt(first[:, :1].real)
        shifted = np.zeros_like(first)
        shifted[:, 1:] = first[:, :0:-1].conj()
        factors[...] = np.fft.fft([first, shifted], self.fft_length)

    def solve(self, band: np.ndarray) -> np.ndarray:
        spectra = np.fft.rfftn(np.moveaxis(band, self.axis, -1), axes=self.other_axes, norm="ortho")
        lines = spectra.reshape(-1, self.factors.shape[1], self.width)
        map_blocks(self._solve_lines, lines, self.factors)
        solved = lines.reshape(spectra.shape)
        solved = np.fft.irfftn(solved, self.other_shape, self.other_axes, "ortho")
        return np.moveaxis(solved, -1, self.axis)

    def _solve_lines(self, lines: np.ndarray, factors: np.ndarray) -> None:
        """Apply the inverse as Gohberg and Semencul's difference of triangular products."""
        products = ifft(factors[:, None].conj() * fft(lines, self.fft_length))
        products[..., self.width :] = 0
        first, second = factors[:, None] * fft(products, out=products)
        lines[...] = ifft(first - second)[..., : self.width]
