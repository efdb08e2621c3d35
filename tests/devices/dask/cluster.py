"""A real Dask scheduler and workers, each a process on the loopback interface."""

import json
import os
import subprocess
import sys
import time

from tests.support import ROOT

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


class Cluster:
    def __init__(self, folder, *flags, path=()):
        self.folder, self._flags, self.processes = folder, [*_LOOPBACK, *flags], {}
        paths = [*map(str, [ROOT, *path]), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        self._start("scheduler", "dask_scheduler", "--port", "0", "--scheduler-file", file)
        eventually(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start_workers(self, **flags_by_name):
        for name, flags in flags_by_name.items():
            usual = ["--no-nanny", "--nthreads", "1", "--local-directory", self.folder]
            self._start(name, "dask_worker", self.address, "--name", name, *usual, *flags)
        eventually(lambda: all("Registered to" in self._log(n).read_text() for n in flags_by_name))

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def _log(self, name):
        return self.folder / f"{name}.log"

    def _start(self, name, program, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.{program}", *arguments, *self._flags]
        with self._log(name).open("w") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=self._environment
            )
