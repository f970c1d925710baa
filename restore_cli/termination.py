"""Exit promptly on SIGINT, SIGTERM or SIGHUP, after removing temporary files and workers.

The process exits from the handler. An exception would not do: `concurrent.futures` reports it as
the failure of one task, and the interpreter waits for every pool thread before it exits.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

TERMINATION_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
SIGNAL_EXIT_BASE = 128  # a shell reports death by signal N as status 128 + N

_cleanup_callbacks: list[Callable[[], object]] = []
_termination_lock = threading.RLock()  # reentrant: a second signal can interrupt the handler

if hasattr(os, "register_at_fork"):  # a child must not remove its parent's files
    os.register_at_fork(after_in_child=_cleanup_callbacks.clear)


@contextmanager
def register_cleanup(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback`, from any thread, if the process is terminated inside this block."""
    _cleanup_callbacks.append(callback)
    try:
        yield
    finally:
        _cleanup_callbacks.remove(callback)


def terminate_process(signal_number: int) -> NoReturn:
    """Run the cleanup callbacks, newest first, and exit with status 128 + `signal_number`."""
    with _termination_lock:
        try:
            for callback in _cleanup_callbacks[::-1]:
                with suppress(OSError):
                    callback()
            if signal_number == signal.SIGINT:
                # Bypass `sys.stderr`, whose lock the interrupted thread may hold.
                erase_line = b"\r\x1b[K" if os.isatty(2) else b""
                os.write(2, erase_line + b"Interrupted.\n")
        finally:
            os._exit(SIGNAL_EXIT_BASE + signal_number)


def install_signal_handlers() -> None:
    """Handle each of `TERMINATION_SIGNALS` that is not ignored, as SIGHUP is under `nohup`."""
    # Python runs handlers on the main thread only, which may be inside a long native call.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    threading.Thread(target=lambda: terminate_process(os.read(reader, 1)[0]), daemon=True).start()
    for number in signal.Signals:
        if number.name in TERMINATION_SIGNALS and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _frame: terminate_process(received))
