"""The four public functions, which the commands call too."""

lazy from restore_cli.api._degrade import degrade
lazy from restore_cli.api._restore import restore, run_restoration
lazy from restore_cli.api._score import score
lazy from restore_cli.api._sweep import sweep

__all__ = ["degrade", "restore", "run_restoration", "score", "sweep"]
