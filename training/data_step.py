"""The deblurrer's data step, batched and differentiable, on periodic patches."""

from typing import NamedTuple

import torch
from torch import Tensor, fft
from torch.autograd.function import FunctionCtx

from training.batch_ops import apply_transfer

MAX_BAND_HEIGHT = 28
CG_ITERATIONS = 14


class PatchProblem(NamedTuple):
    """The blur and the missing data of a batch, which is in three consecutive parts.

    The first has complete data. The second lacks a band of rows, which stands for an unknown
    boundary. The third lacks scattered pixels.
    """

    transfer: Tensor  # (N, 1, H, W // 2 + 1)
    is_missing: Tensor  # (N, 1, H, W)
    band_rows: Tensor  # (second part, 1, MAX_BAND_HEIGHT, W): row indices that cover the band
    part_sizes: list[int]


def _invert_positive_definite(matrices: Tensor) -> Tensor:
    """Use Gauss-Jordan elimination, since a CUDA graph cannot capture `torch.linalg.inv`."""
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    inverse = matrices.clone()
    for index, unit in enumerate(identity):
        column = inverse[..., index] - unit
        row = (inverse[..., index, :] + unit) / inverse[..., index, index, None]
        inverse -= column[..., :, None] * row[..., None, :]
    return inverse


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum((1, 2, 3), keepdim=True) + 1e-30


class NormalEquations:
    """Solves (HᵀWH + P)x = b by the Woodbury identity, where W masks the missing data.

    A missing band is solved exactly for each frequency along it, and scattered pixels by
    conjugate gradients.
    """

    def __init__(self, problem: PatchProblem, precision: Tensor) -> None:
        self.problem = problem
        self.inverse = 1 / (problem.transfer.abs().square() + precision)
        _, band_filter, self.missing_filter = (precision * self.inverse).split(problem.part_sizes)
        _, is_band, self.is_scattered = problem.is_missing.split(problem.part_sizes)
        self.band_mask = is_band.gather(2, problem.band_rows)[..., :1]
        offsets = torch.arange(MAX_BAND_HEIGHT, device=precision.device)
        response = fft.ifft(band_filter[:, 0].double(), dim=1).mT
        toeplitz = response[..., (offsets[:, None] - offsets) % response.shape[-1]]
        identity = (offsets[:, None] == offsets).to(toeplitz.dtype)
        self.band_inverse = _invert_positive_definite(
            torch.where(self.band_mask & self.band_mask.mT, toeplitz, identity)
        )

    def _fill_band(self, predicted: Tensor) -> Tensor:
        rows = self.problem.band_rows.expand(-1, predicted.shape[1], -1, -1)
        spectra = fft.rfft((predicted.gather(2, rows) * self.band_mask).double())
        solved = (self.band_inverse @ spectra.transpose(1, 3)).transpose(1, 3)
        return torch.zeros_like(predicted).scatter(2, rows, fft.irfft(solved).float())

    def _fill_scattered(self, predicted: Tensor) -> Tensor:
        solution, residual = torch.zeros_like(predicted), predicted * self.is_scattered
        direction, norm = residual, _dot(residual, residual)
        for _ in range(CG_ITERATIONS):
            response = apply_transfer(direction, self.missing_filter) * self.is_scattered
            step = norm / _dot(direction, response)
            solution = solution.addcmul(step, direction)
            residual = residual.addcmul(step, response, value=-1)
            norm, previous_norm = _dot(residual, residual), norm
            direction = residual.addcmul(norm / previous_norm, direction)
        return solution

    def solve(self, right_side: Tensor) -> Tensor:
        transfer = self.problem.transfer
        spectrum = fft.rfft2(right_side) * self.inverse
        complete, band, scattered = fft.irfft2(transfer * spectrum).split(self.problem.part_sizes)
        filled = [
            torch.zeros_like(complete),
            self._fill_band(band),
            self._fill_scattered(scattered),
        ]
        return fft.irfft2(spectrum + transfer.conj() * self.inverse * fft.rfft2(torch.cat(filled)))


class DataStep(torch.autograd.Function):
    """Solves (HᵀWH + penalty·I)x = right_side, and differentiates implicitly."""

    @staticmethod
    def forward(
        context: FunctionCtx, right_side: Tensor, penalty: Tensor, problem: PatchProblem
    ) -> Tensor:
        context.equations = NormalEquations(problem, penalty)
        solution = context.equations.solve(right_side)
        context.save_for_backward(solution)
        return solution

    @staticmethod
    def backward(context: FunctionCtx, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        adjoint = context.equations.solve(gradient)
        return adjoint, -_dot(adjoint, context.saved_tensors[0]), None
