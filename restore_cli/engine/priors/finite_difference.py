"""Priors R(f) = Σᵢ ‖(Kf)ᵢ‖₂, where K stacks finite differences and the norm includes channels.

Total variation is that of Rudin, Osher and Fatemi (1992), and the Hessian's Frobenius norm that of
Lefkimmiatis, Bourquard and Unser (2012).
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import prod

import numpy as np

from restore_cli.engine.core.regions import index_axis
from restore_cli.engine.core.transforms import OrthogonalTransform


def _apply_difference(image: np.ndarray, axis: int, is_periodic: bool, out: np.ndarray) -> None:
    # One subtraction on the flattened array is several times as fast as a strided one.
    stride, flat = prod(image.shape[axis:][1:]), image.reshape(-1)
    np.subtract(flat[stride:], flat[:-stride], out=out.reshape(-1)[:-stride])
    first, last = index_axis(axis, 0), index_axis(axis, -1)
    out[last] = image[first] - image[last] if is_periodic else 0


def _apply_adjoint(image: np.ndarray, axis: int, is_periodic: bool, out: np.ndarray) -> None:
    stride, flat = prod(image.shape[axis:][1:]), image.reshape(-1)
    np.subtract(flat[:-stride], flat[stride:], out=out.reshape(-1)[stride:])
    first, last = index_axis(axis, 0), index_axis(axis, -1)
    out[first] = image[last] - image[first] if is_periodic else -image[first]
    if not is_periodic:
        out[last] += image[last]


@dataclass(frozen=True)
class FiniteDifference:
    """A product of forward differences along negative `axes`, or with none the identity.

    An axis that is named twice gives the negated central second difference.
    """

    axes: tuple[int, ...]
    scale: float = 1

    def apply(
        self,
        image: np.ndarray,
        is_periodic: bool,
        adjoint: bool = False,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """Apply the operator or its adjoint. `out` must be contiguous."""
        out = np.empty(image.shape, image.dtype) if out is None else out
        if len(set(self.axes)) < len(self.axes):
            operations = [_apply_difference, _apply_adjoint]
        else:
            operations = [_apply_adjoint if adjoint else _apply_difference] * len(self.axes)
        for count, (operation, axis) in enumerate(zip(operations, self.axes, strict=True), 1):
            result = out if count == len(operations) else np.empty_like(out)
            operation(image, axis, is_periodic, result)
            image = result
        if not operations:
            out[...] = image
        if self.scale != 1:
            out *= self.scale
        return out

    def compute_eigenvalues(self, transform: OrthogonalTransform) -> np.ndarray:
        """Return the eigenvalues of KᵀK."""
        start = np.full(1, self.scale**2, transform.dtype)
        return prod(map(transform.compute_axis_laplacian, self.axes), start=start)

    def get_stencil_extent(self, axis: int) -> tuple[int, int]:
        """Return how many pixels before and after its own a value depends on."""
        order = self.axes.count(axis)
        return order // 2, min(order, 1)


def compute_pixel_norms(field: np.ndarray) -> np.ndarray:
    """Reduce `(differences, planes, channels, *spatial)` to norms `(planes, 1, *spatial)`."""
    squares = np.einsum("dpc...,dpc...->p...", field, field)[:, None]
    return np.sqrt(squares, out=squares)


def project_onto_l2_ball(field: np.ndarray, radius: float) -> None:
    """Shorten each pixel's vector to at most `radius`, in place."""
    scale = compute_pixel_norms(field)
    np.maximum(scale, radius, out=scale)
    field *= np.divide(radius, scale, out=scale)


def make_gradient(axes: tuple[int, ...]) -> list[FiniteDifference]:
    return [FiniteDifference((axis,)) for axis in axes]


def make_hessian(axes: tuple[int, ...]) -> list[FiniteDifference]:
    pairs = combinations_with_replacement(axes, 2)
    return [FiniteDifference((a, b), 1 if a == b else 2**0.5) for a, b in pairs]


@dataclass(frozen=True)
class FiniteDifferencePrior:
    make_differences: Callable[[tuple[int, ...]], list[FiniteDifference]]  # from the spatial axes
    lambda_per_sigma: float  # where the search for λ starts; benchmark: `edge-priors`


FINITE_DIFFERENCE_PRIORS = {
    "tv": FiniteDifferencePrior(make_gradient, lambda_per_sigma=0.55),
    "hessian": FiniteDifferencePrior(make_hessian, lambda_per_sigma=0.35),
}
