"""A real dask scheduler and workers, as processes that listen on loopback only."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.address = folder, [], ""

    def start(self, program, *arguments):
        """With a home, a cache and reviews of its own."""
        home = self.folder / f"home-{len(self.processes)}"
        home.mkdir()
        own = {"HOME": home, "EMMIL_CACHE": home / "cache", "EMMIL_DATA": home / "data", "TMPDIR": home}
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments, *_LOOPBACK]
        with (home / "log").open("w") as log:
            environment = os.environ | {name: str(path) for name, path in own.items()}
            environment["OMP_NUM_THREADS"] = "1"
            self.processes.append(subprocess.Popen(command, env=environment, cwd=home, stderr=log))
        return self.processes[-1], home / "log"

    def add_workers(self, count):
        started = [self.start("worker", self.address, "--nthreads", "1", "--no-nanny") for _ in range(count)]
        wait_until(lambda: all("Registered to" in log.read_text() for _, log in started))

    @property
    def workers(self):
        return self.processes[1:]


@contextmanager
def running_cluster(folder, workers):
    cluster, file = Cluster(folder), folder / "scheduler.json"
    try:
        cluster.start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        cluster.address = json.loads(file.read_text())["address"]
        cluster.add_workers(workers)
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
