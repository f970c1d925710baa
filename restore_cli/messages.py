"""Turn any exception or file name into text that fits on one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from restore_cli.errors import RestoreError

# Terminals interpret these, and XML forbids most. Surrogates are a name's undecodable bytes.
_CONTROL_CHARACTERS = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"


def escape_control_characters(text: str) -> str:
    """Replace each control character with its Python escape sequence."""
    return re.sub(_CONTROL_CHARACTERS, lambda match: ascii(match[0])[1:-1], text)


@contextmanager
def convert_unexpected_errors(*expected: type[Exception]) -> Iterator[None]:
    """Raise an exception that is not among `expected` as a `RestoreError` that names its type.

    A closed pipe passes through, since it ends the program without a message.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, (RestoreError, BrokenPipeError, *expected)):
            raise
        detail = " ".join(str(error).split())
        summary = f"unexpected {type(error).__name__}"
        raise RestoreError(f"{summary}: {detail}" if detail else summary) from error
