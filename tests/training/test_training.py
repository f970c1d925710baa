"""Training runs and resumes. These tests need the `training` dependency group."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

torch = pytest.importorskip("torch")

from training import batch_ops, data_step, denoising_task, noise_measurement, train  # noqa: E402
from training.dataset import TILE_SIZE, ImageBank  # noqa: E402
from training.deblurring_task import DeblurringTask  # noqa: E402
from training.samples import SamplePool  # noqa: E402

SAMPLE_IMAGE = Path(__file__).parents[2] / "sample_images/astronaut.png"
ONE_STEP_SECONDS = 1e-6


@pytest.fixture(scope="module")
def bank():
    with Image.open(SAMPLE_IMAGE) as image:
        pixels = np.array(image.resize((TILE_SIZE, TILE_SIZE)))
    tiles = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    return ImageBank(tiles, tiles, tiles, tiles[..., :64, :64])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_white_noise_has_the_white_descriptor():
    descriptor = noise_measurement.measure_descriptor(torch.randn(1, 3, 384, 384), torch.ones(1, 1))
    assert descriptor.abs().max() < 0.06


def test_data_step_solves_the_normal_equations():
    size, first_row = 64, 20
    transfer = batch_ops.compute_transfer(torch.full((3, 1, 5, 5), 0.04), size)
    is_missing = torch.zeros(3, 1, size, size, dtype=torch.bool)
    is_missing[1, :, first_row : first_row + 8] = True
    is_missing[2] = torch.rand(size, size) < 0.2
    rows = first_row + torch.arange(data_step.MAX_BAND_HEIGHT)[:, None].expand(1, 1, -1, size)
    problem = data_step.PatchProblem(transfer, is_missing, rows, [1, 1, 1])
    expected, penalty = torch.randn(3, 3, size, size), torch.full((3, 1, 1, 1), 0.02)
    observed = batch_ops.apply_transfer(expected, transfer) * ~is_missing
    right_side = batch_ops.apply_transfer(observed, transfer.conj()) + penalty * expected
    assert (data_step.DataStep.apply(right_side, penalty, problem) - expected).abs().max() < 1e-3


def test_denoiser_training_resumes(bank, tmp_path):
    first = train.Trainer(denoising_task.DenoisingTask(bank, 1, 0), tmp_path)
    first.train(ONE_STEP_SECONDS)
    second = train.Trainer(denoising_task.DenoisingTask(bank, 1, 0), tmp_path)
    torch.testing.assert_close(second.task.model.state_dict(), first.task.model.state_dict())
    second.train(second.elapsed_seconds + 0.01)
    assert second.step_count == 2
    assert all(parameter.isfinite().all() for parameter in second.task.model.parameters())


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_deblurrer_loss_has_finite_gradients(bank):
    pool = SamplePool(bank, capacity=4, process_count=1, seed=0)
    pool.stop(timeout=60)
    task = DeblurringTask(pool.read(torch.device("cpu")), 1)
    task.compute_loss()[0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in task.model.parameters())
