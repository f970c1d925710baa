"""The plan is data that can be sent to a worker process."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from helpers import GAUSSIAN, analyze_array

import restore_cli
from restore_cli.engine.apply import TileTask, apply_plan
from restore_cli.engine.core.regions import make_full_box
from restore_cli.engine.planning.planner import build_initial_plan
from restore_cli.settings import PRIORS


@pytest.mark.parametrize("prior", PRIORS)
def test_unpickled_plan_gives_identical_result(camera_crop, prior):
    observed = restore_cli.degrade(camera_crop[20:52, 20:56], GAUSSIAN, sigma=3).image
    option = "prior" if PRIORS[prior].has_lambda else "method"
    analysis = analyze_array(observed, GAUSSIAN, **{option: prior})
    plan, tile = (
        build_initial_plan(analysis),
        analysis.image.read([make_full_box(analysis.image.shape)]),
    )
    task = TileTask(plan, tile, make_full_box(observed.shape), plan.boundary, ("image",))
    serialized = pickle.dumps(plan)
    actual = apply_plan(replace(task, plan=pickle.loads(serialized)))
    assert np.array_equal(actual.products["image"], apply_plan(task).products["image"])
    assert len(serialized) < observed.size * 4  # too small to hold the image in float32
