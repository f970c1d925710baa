"""Validation of the keyword names that the public functions receive."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
lazy from difflib import get_close_matches

from restore_cli.errors import UsageError


def reject_unknown_keywords[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Raise `UsageError`, not `TypeError`, for a keyword that `function` does not declare."""
    function_signature = signature(function)
    known_names = function_signature.parameters

    def describe_keyword(name: str) -> str:
        matches = get_close_matches(name, known_names, n=1)
        return f"{name!r} (did you mean {matches[0]!r}?)" if matches else repr(name)

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if unknown := [describe_keyword(name) for name in kwargs if name not in known_names]:
            raise UsageError(f"{function.__name__}() has no keyword {' or '.join(unknown)}")
        return function(*args, **kwargs)

    # `inspect.getfullargspec` does not follow `__wrapped__`.
    vars(call_function)["__signature__"] = function_signature
    return call_function
