"""Runs trials in a process of their own, so that a crash or a hang is a verdict like any other."""

import multiprocessing
import warnings

from tests.devices.openvino.differential.trial import Verdict, describe, draw, judge
from tests.support import system_of

_SECONDS_FOR_A_TRIAL = 120


def verdicts(trials, *, threads=1, until_agreed=False):
    """Yields each (subject, seed) with its verdict. `until_agreed` ends a subject early."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "devices.openvino.openvino_driver"])
    pending, settled = list(trials)[::-1], set()
    while pending:
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, threads))
        process.start()
        theirs.close()
        try:
            ours.recv()
            while pending and process.is_alive():
                if (trial := pending.pop())[0] not in settled:
                    verdict = _ask(ours, process, trial)
                    if until_agreed and verdict.status == "agreed":
                        settled.add(trial[0])
                    yield trial, verdict
        finally:
            process.kill()
            process.join()


def _ask(connection, process, trial):
    connection.send(trial)
    began = False
    try:
        while connection.poll(_SECONDS_FOR_A_TRIAL):
            if verdict := connection.recv():
                return verdict
            began = True
    except EOFError:
        process.join()
    process.kill()
    process.join()
    if process.exitcode > 0:
        raise RuntimeError(f"{trial} raised an error; see the standard error")
    if not began:  # it was the reference that could not take the model
        return Verdict("invalid")
    return Verdict("crashed", f"signal {-process.exitcode} in {describe(draw(*trial)[0])}")


def _work(connection, threads):
    warnings.simplefilter("ignore")
    device = {"name": "ov", "driver": "openvino", "options": {"threads": threads}}
    driver = system_of(device).driver("ov")
    connection.send(None)
    while True:
        connection.send(judge(driver, *connection.recv(), lambda: connection.send(None)))
