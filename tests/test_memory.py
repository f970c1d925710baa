"""Memory sizes, and cgroup limits in a mock hierarchy."""

import pytest

from restore_cli import UsageError, memory

V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "mount", "files", "expected"),
    [
        pytest.param(
            "0::/slurm/job_1/step_0",
            "/ {} rw shared:9 - cgroup2 cgroup2 rw",
            {
                "slurm/memory.max": 900,
                "slurm/job_1/memory.max": 500,
                "slurm/job_1/step_0/memory.max": "max",
                "slurm/job_2/memory.max": 100,
            },
            [500, 900],
            id="v2 ancestors",
        ),
        pytest.param(
            "0::/user.slice/a:b.scope",
            "/ {} rw - cgroup2 cgroup2 rw",
            {"user.slice/a:b.scope/memory.high": 300},
            [300],
            id="v2 throttling limit",
        ),
        pytest.param(
            "0::/../other",
            "/ {} rw - cgroup2 cgroup2 rw",
            {"memory.max": 700, "../other/memory.max": 100},
            [700],
            id="v2 outside the namespace",
        ),
        pytest.param(
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job_1\n0::/",
            "/ {} rw - cgroup cgroup rw,memory",
            {
                "memory.limit_in_bytes": V1_UNLIMITED,
                "slurm/job_1/memory.limit_in_bytes": 500,
                "other/memory.limit_in_bytes": 100,
            },
            [500, V1_UNLIMITED],
            id="v1 nested",
        ),
        pytest.param(
            "4:memory:/docker/abc/job",
            "/docker/abc {} ro - cgroup cgroup rw,memory",
            {"memory.limit_in_bytes": 800, "job/memory.limit_in_bytes": 400},
            [400, 800],
            id="v1 container subtree",
        ),
    ],
)
def test_limits_of_cgroup_and_ancestors_are_read(tmp_path, membership, mount, files, expected):
    mount_point = tmp_path / "hierarchy"
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 {mount.format(mount_point)}\n"
    )
    for name, limit in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(f"{limit}\n")
    assert list(memory.iter_cgroup_limits(tmp_path)) == expected


def test_system_without_cgroups_has_no_limits(tmp_path):
    assert list(memory.iter_cgroup_limits(tmp_path)) == []


def test_total_memory_is_the_lowest_limit(monkeypatch):
    monkeypatch.setattr(memory, "iter_cgroup_limits", lambda _directory: [900, 500, V1_UNLIMITED])
    assert memory.get_total_memory.__wrapped__() == 500


def test_invalid_size_is_named_in_python_syntax():
    assert memory.parse_size("1.5 GiB") == 3 << 29
    with pytest.raises(UsageError, match=r"^memory='lots' is invalid"):
        memory.parse_size("lots")
