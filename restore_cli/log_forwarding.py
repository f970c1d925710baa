"""Pass the package's log messages to a callback, for `--verbose`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_logger = logging.getLogger("restore_cli")
# A Dask worker runs several jobs in one process, each on its own thread.
_active_handler: ContextVar[logging.Handler] = ContextVar("active_handler")


class _CallbackHandler(logging.Handler):
    def __init__(self, callback: Callable[[str], object]) -> None:
        super().__init__(logging.INFO)
        self.callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        # A pool thread has no context of its own, so its records go to the newest handler.
        if _active_handler.get(_logger.handlers[-1]) is self:
            self.callback(record.getMessage())


@contextmanager
def forward_log_messages(callback: Callable[[str], object]) -> Iterator[None]:
    """Call `callback` with each message of level INFO or above. The innermost block wins."""
    handler = _CallbackHandler(callback)
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO)
    try:
        with _active_handler.set(handler):
            yield
    finally:
        _logger.removeHandler(handler)
        if not any(isinstance(other, _CallbackHandler) for other in _logger.handlers):
            _logger.setLevel(logging.NOTSET)
