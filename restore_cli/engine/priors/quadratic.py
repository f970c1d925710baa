"""The autoregressive priors fᵀAf of Abad et al.: A = I − φN (CAR) or its square (SAR).

N sums a pixel's nearest neighbors.
"""

from dataclasses import dataclass

import numpy as np

EXPONENTS = {"car": 1, "sar": 2}


def get_max_phi(ndim: int) -> float:
    """Return the φ at which the prior ignores the mean."""
    return 1 / (2 * ndim)


@dataclass(frozen=True)
class QuadraticPrior:
    exponent: int
    phi: float
    ndim: int

    @classmethod
    def from_name(cls, name: str, ndim: int, phi: float | None = None) -> QuadraticPrior:
        max_phi = get_max_phi(ndim)
        return cls(EXPONENTS[name], max_phi if phi is None else min(phi, max_phi), ndim)

    @property
    def dc_eigenvalue(self) -> float:
        """The eigenvalue of I − φN on a constant."""
        eigenvalue = 1 - 2 * self.ndim * self.phi
        return eigenvalue if eigenvalue > 1e-9 else 0.0

    def compute_eigenvalues(self, laplacian: np.ndarray) -> np.ndarray:
        """Return the eigenvalues of A, given those of the negated Laplacian."""
        values = self.phi * laplacian
        values += self.dc_eigenvalue
        return values if self.exponent == 1 else values**self.exponent


def make_car_prior(ndim: int) -> QuadraticPrior:
    """Return the intrinsic CAR prior, from which the other solvers start."""
    return QuadraticPrior.from_name("car", ndim)
