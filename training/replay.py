"""Reuse of synthesized batches. On a CPU, synthesis costs more than a training step."""

from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

CAPACITY = 32  # batches
REFRESH_INTERVAL = 5  # steps; each of them trains on another small crop


class ReplayBuffer:
    """Each row of a drawn batch comes from that row of a random recent batch."""

    def __init__(self, generate: Callable[[], Sequence[Tensor]]) -> None:
        self._generate, self._draw_count = generate, 0
        self._batches: deque[Sequence[Tensor]] = deque(maxlen=CAPACITY)

    def draw(self) -> list[Tensor]:
        if self._draw_count % REFRESH_INTERVAL == 0:
            self._batches.append(self._generate())
        self._draw_count += 1
        sources = torch.randint(len(self._batches), (len(self._batches[0][0]),)).tolist()
        return [
            torch.stack([self._batches[source][field][row] for row, source in enumerate(sources)])
            for field in range(len(self._batches[0]))
        ]
