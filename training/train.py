"""The training loop. It runs for a given time, and resumes from its checkpoint."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from training.deblurring_task import DeblurringTask
from training.denoising_task import DenoisingTask
from training.optimizer import MuonAdamOptimizer

WARMUP_STEPS = 300
DECAY_FRACTION = 0.75  # the learning rate falls linearly to zero over this last part of the time
CHECKPOINT_INTERVAL_SECONDS = 120
SYNCHRONIZATION_INTERVAL = 10  # steps; it keeps the host's clock in step with the device
CAPTURE_WARMUP_STEPS = 3

type Step = Callable[[], dict[str, Tensor]]


def get_lr_factor(step: int, progress: float) -> float:
    return min((step + 1) / WARMUP_STEPS, 1, (1 - progress) / DECAY_FRACTION)


def get_weights_path(directory: Path, name: str) -> Path:
    return directory / f"{name}.pt"


def load_weights(model: torch.nn.Module, directory: Path, name: str) -> None:
    model.load_state_dict(torch.load(get_weights_path(directory, name), "cpu"))


def _save_atomically(contents: dict, path: Path) -> None:
    partial_path = path.with_suffix(".part")
    torch.save(contents, partial_path)
    partial_path.replace(path)


class Trainer:
    """Trains `task.model`, with `NAME.pt` (weights) and `NAME.state.pt` in `directory`."""

    def __init__(self, task: DenoisingTask | DeblurringTask, directory: Path) -> None:
        self.task, self.directory = task, directory
        self.state_path = directory / f"{task.name}.state.pt"
        self.optimizer = MuonAdamOptimizer(task.model)
        self.device = self.optimizer.learning_rate.device
        self.step_count, self.elapsed_seconds = 0, 0.0
        self.run_step: Step = self._run_eager_step
        if self.state_path.exists():
            load_weights(task.model, directory, task.name)
            state = torch.load(self.state_path, self.device)
            self.optimizer.load_state_dict(state["optimizer"])
            self.step_count, self.elapsed_seconds = state["step_count"], state["elapsed_seconds"]
            torch.manual_seed(torch.initial_seed() + self.step_count)  # do not repeat batches

    def _run_eager_step(self) -> dict[str, Tensor]:
        self.task.model.zero_grad()
        loss, statistics = self.task.compute_loss()
        loss.backward()
        self.optimizer.step()
        return {name: value.detach() for name, value in statistics.items()}

    def capture_cuda_graph(self) -> None:
        """Record a whole step, whose kernels take longer to launch than to run."""
        self.optimizer.set_learning_rate(0)
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(CAPTURE_WARMUP_STEPS):
                self._run_eager_step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            statistics = self._run_eager_step()

        def replay() -> dict[str, Tensor]:
            graph.replay()
            return statistics

        self.run_step = replay

    def _save_checkpoint(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        weights = {name: value.cpu() for name, value in self.task.model.state_dict().items()}
        _save_atomically(weights, get_weights_path(self.directory, self.task.name))
        state = {
            "optimizer": self.optimizer.state_dict(),
            "step_count": self.step_count,
            "elapsed_seconds": self.elapsed_seconds,
        }
        _save_atomically(state, self.state_path)

    def _run_interval(self, duration: float, peak_rate: float) -> dict[str, float]:
        """Train until the next checkpoint is due, and return the mean statistics."""
        start = time.monotonic() - self.elapsed_seconds
        stop = min(self.elapsed_seconds + CHECKPOINT_INTERVAL_SECONDS, duration)
        history = []
        while self.elapsed_seconds < stop:
            factor = get_lr_factor(self.step_count, self.elapsed_seconds / duration)
            self.optimizer.set_learning_rate(peak_rate * factor)
            statistics = self.run_step()
            history.append(torch.stack(list(statistics.values())))
            self.step_count += 1
            if self.device.type == "cuda" and self.step_count % SYNCHRONIZATION_INTERVAL == 0:
                torch.cuda.synchronize()
            self.elapsed_seconds = time.monotonic() - start
        return dict(zip(statistics, torch.stack(history).nanmean(0).tolist(), strict=True))

    def train(self, duration: float, learning_rate_factor: float = 1) -> None:
        """Train until `duration` seconds have been spent, counting those of earlier runs."""
        while self.elapsed_seconds < duration:
            statistics = self._run_interval(
                duration, self.task.learning_rate * learning_rate_factor
            )
            statistics |= self.task.validate()
            self._save_checkpoint()
            summary = ", ".join(f"{name} {value:.3f}" for name, value in statistics.items())
            progress = f"{self.elapsed_seconds:.0f} s, step {self.step_count}"
            print(f"{self.task.name} at {progress}: {summary}", flush=True)
