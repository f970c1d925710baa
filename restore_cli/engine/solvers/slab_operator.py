"""Cache blocking for ADMM: K, a pointwise update and Kᵀ, fused on one slab of rows at a time."""

from collections.abc import Callable
from functools import reduce
from math import prod

import numpy as np

from restore_cli.engine.core.blockwise import BLOCK_SAMPLES
from restore_cli.engine.core.parallel import map_parallel
from restore_cli.engine.core.regions import PadMode, map_padded_indices, split
from restore_cli.engine.model.problem import InverseProblem
from restore_cli.engine.priors.finite_difference import FiniteDifference

MIN_SLAB_ROWS = 8  # each slab also computes two halo rows


class SlabOperator:
    """A stack K of finite differences whose stencils extend at most one pixel."""

    def __init__(self, problem: InverseProblem, differences: list[FiniteDifference]) -> None:
        self.differences, self.is_periodic = differences, problem.transform.is_periodic
        eigenvalues = (part.compute_eigenvalues(problem.transform) for part in differences)
        self.eigenvalues: np.ndarray = reduce(np.add, eigenvalues)  # of KᵀK
        self.sample_count, row_count = prod(problem.grid_shape), problem.grid_shape[2]
        slab_count = min(self.sample_count // BLOCK_SAMPLES, row_count // MIN_SLAB_ROWS)
        self.slabs = split(row_count, slab_count)

    def accumulate[Result](
        self,
        update: Callable[[np.ndarray, slice], Result],
        image: np.ndarray,
        scale: float,
        out: np.ndarray,
    ) -> list[Result]:
        """Compute `out += scale·Kᵀ(update(K·image))`, and return the result of each call.

        `update` receives a slab `(differences, planes, channels, *spatial)`, which it modifies in
        place, and its rows along the first spatial axis.
        """

        def process_slab(rows: slice) -> tuple[Result, np.ndarray, np.ndarray]:
            mode: PadMode = "wrap" if self.is_periodic else "symmetric"
            indices = np.arange(rows.start - 1, rows.stop + 1)
            indices = map_padded_indices(indices, image.shape[2], mode)
            slab = image.take(indices, 2)
            field = np.empty((len(self.differences), *slab.shape), slab.dtype)
            for difference, component in zip(self.differences, field, strict=True):
                difference.apply(slab, self.is_periodic, out=component)
            result = update(field[:, :, :, 1:-1], rows)
            field[:, :, :, 0] = field[:, :, :, -1] = 0
            adjoint = self.differences[0].apply(field[0], self.is_periodic, adjoint=True, out=slab)
            for difference, component in zip(self.differences[1:], field[1:], strict=True):
                adjoint += difference.apply(component, self.is_periodic, adjoint=True)
            adjoint *= scale
            out[:, :, rows] += adjoint[:, :, 1:-1]
            return result, indices[[0, -1]], adjoint[:, :, [0, -1]]

        outcomes = map_parallel(process_slab, self.slabs, self.sample_count)
        for _, halo_rows, halos in outcomes:  # they belong to other threads' slabs
            for index, row in enumerate(halo_rows):
                out[:, :, row] += halos[:, :, index]
        return [result for result, _, _ in outcomes]
