"""Index geometry."""

import numpy as np
import pytest

from restore_cli.engine.core.regions import iter_strips, map_padded_indices, select_patches, split


@pytest.mark.parametrize("mode", ["symmetric", "reflect", "wrap"])
@pytest.mark.parametrize("length", [1, 2, 3, 8])
def test_map_padded_indices_matches_numpy_pad(mode, length):
    actual = map_padded_indices(np.arange(-19, length + 20), length, mode)
    assert np.array_equal(actual, np.pad(np.arange(length), (19, 20), mode))


@pytest.mark.parametrize(
    ("length", "part_count", "expected_sizes"), [(10, 3, [3, 3, 4]), (2, 5, [1, 1]), (4, 0, [4])]
)
def test_split_partitions_range_evenly(length, part_count, expected_sizes):
    parts = [range(length)[part] for part in split(length, part_count)]
    assert [len(part) for part in parts] == expected_sizes
    assert [index for part in parts for index in part] == list(range(length))


def test_strips_cover_box_once():
    visit_counts, expected = np.zeros((2, 2, 3, 17, 11), int)
    expected[..., 2:15, 1:9] = 1
    for region in iter_strips(expected.shape, np.s_[2:15, 1:9], sample_count=50):
        visit_counts[region] += 1
    assert np.array_equal(visit_counts, expected)


def test_patches_are_disjoint_and_within_box_and_budget():
    visit_counts = np.zeros((2, 1, 200, 300), int)
    for region in select_patches(2, np.s_[10:190, 20:290], (32, 32), 20_000):
        assert visit_counts[region].shape == (1, 1, 32, 32)
        visit_counts[region] += 1
    assert visit_counts.max() == 1
    assert 10_000 < visit_counts[..., 10:190, 20:290].sum() == visit_counts.sum() <= 20_000
