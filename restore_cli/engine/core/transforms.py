"""Orthonormal transforms that diagonalize convolutions and finite differences."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from math import prod

import numpy as np
lazy import scipy.fft

from restore_cli.engine.core.blockwise import dot, map_blocks, multiply
from restore_cli.engine.core.parallel import MIN_PARALLEL_SAMPLES, get_thread_count, map_parallel
from restore_cli.engine.core.regions import index_axis, split

RADIX_7_COST = 1.025  # a length with a factor of 7 must be this much shorter to be faster
FFT_BLOCK_SAMPLES = 4 * MIN_PARALLEL_SAMPLES

type Shape = tuple[int, ...]


def _find_smooth_length(length: int, radix_product: int) -> int:
    """Return the first length from this one up whose prime factors all divide `radix_product`."""
    while pow(radix_product, 64, length):
        length += 1
    return length


def next_fast_len(length: int) -> int:
    """Return a fast FFT length of at least `length`, as `scipy.fft.next_fast_len` does."""
    with_radix_7, without = (_find_smooth_length(length, radices) for radices in (210, 30))
    return without if without < RADIX_7_COST * with_radix_7 else with_radix_7


def _transform_axis(
    fft: Callable[..., np.ndarray], array: np.ndarray, axis: int, out: np.ndarray, length: int
) -> np.ndarray:
    # NumPy stays in float32 only when it normalizes. It is then as fast as SciPy, whose import
    # takes longer than a small job.
    split_axis = max((a for a in range(-out.ndim, 0) if a != axis), key=lambda a: out.shape[a])
    count = 2 * (out.size // FFT_BLOCK_SAMPLES + 1) if out.size >= MIN_PARALLEL_SAMPLES else 1
    indices = [index_axis(split_axis, part) for part in split(out.shape[split_axis], count)]

    def transform_block(index: tuple) -> None:
        block = array[index]
        if fft is np.fft.rfft and block.shape[-1] < length:  # its own padding halves its speed
            block = np.zeros((*block.shape[:-1], length), block.dtype)
            block[..., : array.shape[-1]] = array[index]
        fft(block, length, axis, "ortho", out[index])

    map_parallel(transform_block, indices, out.size)
    return out


def _wrap_kernel(kernel: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Wrap one axis of a kernel to a period of `length`, with its origin at index 0."""
    shape = list(kernel.shape)
    size, shape[axis] = shape[axis], length
    wrapped = np.zeros(shape, kernel.dtype)
    for start in range(size // 2 % length - length, size, length):
        first, last = max(start, 0), min(start + length, size)
        period = kernel[index_axis(axis, slice(first, last))]
        wrapped[index_axis(axis, slice(first - start, last - start))] += period
    return wrapped


class OrthogonalTransform(ABC):
    """A transform of the last `len(shape)` axes of an array."""

    is_periodic: bool

    def __init__(self, shape: Shape, dtype: np.typing.DTypeLike = np.float32) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.axes = tuple(range(-len(shape), 0))

    @abstractmethod
    def forward(self, image: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def inverse(self, spectrum: np.ndarray, output_shape: Shape | None = None) -> np.ndarray:
        """Return the image, cropped at the origin to `output_shape`. Overwrites `spectrum`."""

    @abstractmethod
    def compute_transfer(self, kernel: np.ndarray) -> np.ndarray:
        """Return the eigenvalues of convolution with a kernel whose origin is at `n // 2`."""

    @abstractmethod
    def get_frequencies(self, axis: int) -> np.ndarray:
        """Return the frequencies along an axis, in radians per pixel."""

    @property
    @abstractmethod
    def multiplicity(self) -> np.ndarray:
        """How many frequencies each entry along a spectrum's last axis represents."""

    def compute_axis_laplacian(self, axis: int) -> np.ndarray:
        """Return the eigenvalues of the negated second difference along one axis."""
        values = (2 * np.sin(self.get_frequencies(axis) / 2)) ** 2
        return values.astype(self.dtype).reshape(-1, *[1] * (-axis - 1))

    @cached_property
    def laplacian(self) -> np.ndarray:
        """The eigenvalues of the negated Laplacian."""
        return sum(map(self.compute_axis_laplacian, self.axes), np.zeros(1, self.dtype))

    def dot(self, left: np.ndarray, right: np.ndarray) -> float:
        """Return the inner product of two images, given their spectra."""
        return dot(left, right)

    def apply_filter(
        self, image: np.ndarray, eigenvalues: np.ndarray, output_shape: Shape | None = None
    ) -> np.ndarray:
        spectrum = self.forward(image)
        return self.inverse(multiply(spectrum, eigenvalues, out=spectrum), output_shape)


class FourierTransform(OrthogonalTransform):
    """The real FFT, for a periodic grid. A spectrum holds half of the last axis."""

    is_periodic = True

    def forward(self, image: np.ndarray) -> np.ndarray:
        """Zero-pad a smaller image, without transforming the lines that are all zero."""
        shape = [*image.shape[:-1], self.shape[-1] // 2 + 1]
        spectrum = np.empty(shape, np.result_type(image, np.complex64))
        _transform_axis(np.fft.rfft, image, -1, spectrum, self.shape[-1])
        for axis in reversed(self.axes[:-1]):
            if shape[axis] < self.shape[axis]:
                shape[axis], unpadded = self.shape[axis], spectrum
                spectrum = np.zeros(shape, unpadded.dtype)
                spectrum[index_axis(axis, slice(unpadded.shape[axis]))] = unpadded
            _transform_axis(np.fft.fft, spectrum, axis, spectrum, self.shape[axis])
        return spectrum

    def inverse(self, spectrum: np.ndarray, output_shape: Shape | None = None) -> np.ndarray:
        output_shape = output_shape or self.shape
        for axis in self.axes[:-1]:
            _transform_axis(np.fft.ifft, spectrum, axis, spectrum, self.shape[axis])
            spectrum = spectrum[index_axis(axis, slice(output_shape[axis]))]
        image = np.empty((*spectrum.shape[:-1], self.shape[-1]), spectrum.real.dtype)
        _transform_axis(np.fft.irfft, spectrum, -1, image, self.shape[-1])
        return image[..., : output_shape[-1]]

    def apply_filter(
        self, image: np.ndarray, eigenvalues: np.ndarray, output_shape: Shape | None = None
    ) -> np.ndarray:
        """Filter a volume slice by slice and then along z, so that each block stays in the cache
        and the padded spectrum is never stored."""
        if len(self.shape) < 3:
            return super().apply_filter(image, eigenvalues, output_shape)
        planar, output_shape = (
            FourierTransform(self.shape[1:], self.dtype),
            output_shape or self.shape,
        )
        input_depth, output_depth = image.shape[-3], output_shape[0]
        eigenvalues = np.broadcast_to(eigenvalues, (*self.shape[:-1], self.shape[-1] // 2 + 1))
        shape = (*image.shape[:-3], max(input_depth, output_depth), *eigenvalues.shape[-2:])
        spectra = np.empty(shape, np.result_type(image, np.complex64))
        inputs, outputs = spectra[..., :input_depth, :, :], spectra[..., :output_depth, :, :]
        result = np.empty((*image.shape[:-3], *output_shape), image.dtype)

        def transform_slices(out: np.ndarray, slices: np.ndarray) -> None:
            out[...] = planar.forward(slices)

        def filter_along_z(source: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
            block = np.zeros((*source.shape[:-3], *factors.shape), source.dtype)
            block[..., :input_depth, :, :] = source
            np.fft.fft(block, None, -3, "ortho", out=block)
            block *= factors
            out[...] = np.fft.ifft(block, None, -3, "ortho", out=block)[..., :output_depth, :, :]

        def invert_slices(slices: np.ndarray, out: np.ndarray) -> None:
            out[...] = planar.inverse(slices, output_shape[1:])

        map_blocks(transform_slices, inputs, image, axis=-3)
        map_blocks(filter_along_z, inputs, eigenvalues, outputs, axis=-2)
        map_blocks(invert_slices, outputs, result, axis=-3)
        return result

    def compute_transfer(self, kernel: np.ndarray) -> np.ndarray:
        rows = np.fft.rfft(_wrap_kernel(kernel, -1, self.shape[-1])) * prod(self.shape[:-1]) ** 0.5
        spectrum = rows.astype(np.result_type(self.dtype, np.complex64))
        for axis in self.axes[:-1]:
            spectrum = _wrap_kernel(spectrum, axis, self.shape[axis])
            _transform_axis(np.fft.fft, spectrum, axis, spectrum, self.shape[axis])
        return spectrum.real.copy() if is_symmetric(kernel, [self.axes]) else spectrum

    def compute_impulse_response(self, eigenvalues: np.ndarray) -> np.ndarray:
        """Return a filter's response to an impulse at the origin."""
        scale = prod(self.shape) ** -0.5
        return self.inverse(np.multiply(eigenvalues, scale, dtype=np.result_type(self.dtype, 1j)))

    def get_frequencies(self, axis: int) -> np.ndarray:
        return 2 * np.pi * (np.fft.rfftfreq if axis == -1 else np.fft.fftfreq)(self.shape[axis])

    @cached_property
    def multiplicity(self) -> np.ndarray:
        length = self.shape[-1]
        return np.where(2 * np.arange(length // 2 + 1) % length, 2, 1).astype(self.dtype)

    def dot(self, left: np.ndarray, right: np.ndarray) -> float:
        unpaired = self.multiplicity == 1
        return 2 * dot(left, right) - dot(left[..., unpaired], right[..., unpaired])


class CosineTransform(OrthogonalTransform):
    """The DCT-II, for mirrored edges. It diagonalizes kernels that are symmetric on each axis."""

    is_periodic = False

    def forward(self, image: np.ndarray) -> np.ndarray:
        workers = get_thread_count(image.size)
        return scipy.fft.dctn(image, axes=self.axes, norm="ortho", workers=workers)

    def inverse(self, spectrum: np.ndarray, output_shape: Shape | None = None) -> np.ndarray:
        workers = get_thread_count(spectrum.size)
        image = scipy.fft.idctn(
            spectrum, axes=self.axes, norm="ortho", overwrite_x=True, workers=workers
        )
        return image[(..., *map(slice, output_shape or self.shape))]

    def compute_transfer(self, kernel: np.ndarray) -> np.ndarray:
        """Return the eigenvalues of the kernel's symmetric part."""
        for axis in self.axes:
            length = self.shape[axis]
            doubled = np.fft.rfft(_wrap_kernel(kernel, axis, 2 * length), axis=axis)
            kernel = doubled.real[index_axis(axis, slice(length))]
        return kernel.astype(self.dtype)

    def get_frequencies(self, axis: int) -> np.ndarray:
        return np.pi * np.arange(self.shape[axis]) / self.shape[axis]

    @cached_property
    def multiplicity(self) -> np.ndarray:
        return np.ones(self.shape[-1], self.dtype)


def is_symmetric(kernel: np.ndarray, flips: list | None = None) -> bool:
    """Return whether each flip about the origin (by default, of each axis) keeps the kernel."""
    tolerance = 1e-9 * np.abs(kernel).max()
    return all(size % 2 for size in kernel.shape) and all(
        np.abs(kernel - np.flip(kernel, flip)).max() <= tolerance
        for flip in flips or range(kernel.ndim)
    )


def project_onto_axis(array: np.ndarray, axis: int) -> np.ndarray:
    """Sum over every other axis."""
    return array.sum(tuple(other for other in range(array.ndim) if other != axis % array.ndim))


def compute_power(spectrum: np.ndarray) -> np.ndarray:
    return spectrum.real**2 + spectrum.imag**2 if np.iscomplexobj(spectrum) else spectrum**2


def compute_autocorrelation(kernel: np.ndarray) -> np.ndarray:
    """Return the kernel whose transfer function is |H|²."""
    shape = tuple(2 * size - 1 for size in kernel.shape)
    transform = FourierTransform(tuple(map(next_fast_len, shape)), np.float64)
    lags = transform.compute_impulse_response(compute_power(transform.compute_transfer(kernel)))
    return np.roll(lags, np.subtract(kernel.shape, 1), transform.axes)[tuple(map(slice, shape))]
