"""Takes blur and noise out of images, and chooses its own parameters."""

from restore_cli.errors import RestoreError, UsageError
lazy from restore_cli.api import degrade, restore, score, sweep
lazy from restore_cli.engine.metrics import Score
lazy from restore_cli.results import Degradation, Restoration, Sweep

__version__ = "0.1.0"
__all__ = [
    "Degradation",
    "Restoration",
    "RestoreError",
    "Score",
    "Sweep",
    "UsageError",
    "degrade",
    "restore",
    "score",
    "sweep",
]
