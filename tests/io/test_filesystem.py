"""Outputs are checked before the work, and are complete or absent."""

import errno
import os

import pytest

from restore_cli import RestoreError
from restore_cli.io import filesystem


@pytest.fixture
def output_path(tmp_path):
    (path := tmp_path / "out.npy").write_bytes(b"previous")
    return path


def test_error_on_flush_keeps_previous_output(output_path, monkeypatch):
    def exceed_quota(_descriptor):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", exceed_quota)
    with (
        pytest.raises(RestoreError, match=r"out\.npy: disk quota exceeded"),
        filesystem.write_atomically(str(output_path)) as temporary_path,
    ):
        temporary_path.write_bytes(b"new")
    assert list(output_path.parent.iterdir()) == [output_path]
    assert output_path.read_bytes() == b"previous"


def test_replacement_keeps_symlink_and_permissions(output_path):
    output_path.chmod(0o640)
    (link := output_path.with_name("link.npy")).symlink_to(output_path)
    with filesystem.write_atomically(str(link)) as temporary_path:
        temporary_path.write_bytes(b"new")
    assert link.is_symlink()
    assert (output_path.read_bytes(), output_path.stat().st_mode & 0o777) == (b"new", 0o640)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("x" * 300, "too long"),
        ("loop.npy", "symbolic links"),
        ("out.npy/child.npy", "not a directory"),
        ("missing/child.npy", "missing does not exist"),
    ],
    ids=["long name", "symlink loop", "file as directory", "missing directory"],
)
def test_invalid_path_is_rejected_in_advance(output_path, name, expected_message):
    output_path.with_name("loop.npy").symlink_to("loop.npy")
    with pytest.raises(RestoreError, match=expected_message):
        filesystem.check_writable(str(output_path.parent / name))


def test_read_only_output_is_rejected_in_advance(output_path, monkeypatch):
    with (
        output_path.open("rb") as file,
        pytest.raises(RestoreError, match="bad file descriptor"),
    ):
        filesystem.check_writable(f"/dev/fd/{file.fileno()}")
    monkeypatch.setattr(os, "access", lambda _path, _mode: False)  # root may write to any file
    with pytest.raises(RestoreError, match="read-only"):
        filesystem.check_writable(str(output_path))
