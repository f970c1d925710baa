"""Stops a solver whose iterates are no longer finite."""

from math import isfinite

from restore_cli.errors import RestoreError, format_option


def require_finite(quantity: str, value: float) -> None:
    """Raise `RestoreError` for a scalar of the iteration that is NaN or infinite."""
    if not isfinite(value):
        options = ", ".join(map(format_option, ("sigma", "gain", "lambda_", "floor")))
        raise RestoreError(
            f"the solver overflowed: its {quantity} is {value}; check that {options} are on the "
            f"image's scale, and exclude extreme values with {format_option('mask')}"
        )
