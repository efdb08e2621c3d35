"""Calls a script's functions in a child process, so that native code which crashes costs one call.

The child runs this very file. Neither it nor the script imports the package, which would be slow.
"""

from __future__ import annotations

import os
import pickle
import runpy
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_CRASH_SIGNALS = {
    getattr(signal, f"SIG{name}", None) for name in ("SEGV", "ABRT", "FPE", "ILL", "BUS", "TRAP")
}


class CallFailed(Exception):
    """The function raised."""


class ChildDied(CallFailed):
    """The child crashed."""


class ChildKilled(ChildDied):
    """It ran out of time or of memory, or was stopped from outside. Another try may succeed."""


class IsolatedScript:
    """The child starts with the first call, again after it dies, and ends with this process."""

    def __init__(self, script: Path, log: IO[bytes] | None = None) -> None:
        """All that the child prints goes to `log`, and is whole once this is closed."""
        self._script, self._log = script, log
        self._child: subprocess.Popen[bytes] | None = None
        self._parent = 0
        self._lock = threading.Lock()

    def call(self, function: str, *arguments: object, timeout_s: float) -> Any:
        with self._lock:
            child = self._running()
            assert child.stdin and child.stdout
            timer = threading.Timer(timeout_s, child.kill)
            timer.start()
            try:
                pickle.dump((function, arguments), child.stdin)
                child.stdin.flush()
                failure, result = pickle.load(child.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                raise _fate(self._stop(), timeout_s) from None
            except BaseException:  # its answer would be taken for the next call's
                child.kill()
                self._stop()
                raise
            finally:
                timer.cancel()
        if failure:
            raise CallFailed(failure)
        return result

    def close(self) -> None:
        with self._lock:
            if self._child and self._parent == os.getpid():
                self._stop()

    def _running(self) -> subprocess.Popen[bytes]:
        # After a fork, the child is still the other process's.
        if self._child is None or self._parent != os.getpid() or self._child.poll() is not None:
            self._child = subprocess.Popen(
                [sys.executable, "-P", __file__, self._script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log or subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
            self._parent = os.getpid()
        return self._child

    def _stop(self) -> int:
        child, self._child = self._child, None
        assert child and child.stdin and child.stdout
        with suppress(OSError):
            child.stdin.write(pickle.dumps(None))
        for pipe in (child.stdin, child.stdout):
            with suppress(OSError):
                pipe.close()
        return child.wait()


def _fate(status: int, timeout_s: float) -> ChildDied:
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    # Windows has no signals for these, but exception codes, and 3 for `abort`.
    if -status in _CRASH_SIGNALS or status == 3 or status >= 0xC0000000:
        return ChildDied(f"it crashed ({cause})")
    return ChildKilled(
        f"it was stopped ({cause}), perhaps for memory or after {timeout_s:g} seconds"
    )


def _serve(script: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # An interrupt is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    functions = runpy.run_path(script)
    with suppress(EOFError):
        while request := pickle.load(sys.stdin.buffer):
            answer: tuple[str | None, Any]
            try:
                answer = None, functions[request[0]](*request[1])
            except MemoryError:
                raise
            except Exception as error:
                answer = " ".join(str(error).split()) or type(error).__name__, None
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
