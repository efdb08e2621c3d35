import pytest

from partitioner.isolation import CallFailed, ChildDied, ChildKilled, IsolatedScript

SCRIPT = """
import os, time
from os import abort, getpid
from signal import raise_signal
from time import sleep

def noisy(value):
    os.write(1, b"from native code")
    return value

def failing():
    raise ValueError("no\\n good")
"""


def test_a_child_answers_fails_crashes_and_is_replaced(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with (tmp_path / "log").open("wb") as log:
        child = IsolatedScript(script, log)
        assert child.call("noisy", [b"x" * 10**6], timeout_s=60) == [b"x" * 10**6]
        first = child.call("getpid", timeout_s=60)
        with pytest.raises(CallFailed, match=r"^no good$"):
            child.call("failing", timeout_s=60)
        assert child.call("getpid", timeout_s=60) == first
        with pytest.raises(ChildDied, match="it crashed"):
            child.call("abort", timeout_s=60)
        with pytest.raises(ChildKilled, match=r"0\.2 seconds"):
            child.call("sleep", 60, timeout_s=0.2)
        with pytest.raises(ChildKilled, match="Terminated"):
            child.call("raise_signal", 15, timeout_s=60)
        assert child.call("getpid", timeout_s=60) != first
        child.close()
    assert (tmp_path / "log").read_bytes() == b"from native code"
