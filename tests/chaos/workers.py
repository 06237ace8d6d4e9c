"""Keeps a process running for each client, and replaces those that stall or give up."""

import signal
import subprocess
import sys
from collections import Counter

from chaos import READERS
from chaos.clients import GAVE_UP
from cluster import ENVIRONMENT, ROOT

ENDINGS = {GAVE_UP: "gave up", -signal.SIGALRM: "stalled", -signal.SIGKILL: "killed"}


class Workers:
    def __init__(self, folder, bootstrap, pipeline_kind):
        self.folder, self.bootstrap = folder, bootstrap
        self.jobs = {"watcher": ["watch"]}
        for twin in "ab":
            self.jobs[f"producer-{twin}"] = ["produce"]
            self.jobs[f"copier-{twin}"] = ["copy", twin, pipeline_kind]
            self.jobs |= {f"{group}-{twin}": ["consume", group] for group in READERS}
        self.processes, self.starts, self.replaced = {}, Counter(), Counter()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def log(self, job):
        return self.folder / f"{job}.log"

    def tend(self):
        for job, (role, *arguments) in self.jobs.items():
            if job in self.processes:
                if (code := self.processes[job].poll()) is None:
                    continue
                assert code in ENDINGS and role != "produce", self.failure(job)
                self.replaced[f"{role} {ENDINGS[code]}"] += 1
            self.starts[job] += 1
            client = [role, f"{job}{self.starts[job]}", self.folder, self.bootstrap, *arguments]
            with self.log(job).open("ab") as log:
                self.processes[job] = subprocess.Popen(
                    [sys.executable, "-m", "chaos.clients", *client], cwd=ROOT / "tests", env=ENVIRONMENT, stderr=log
                )

    def failure(self, job):
        return f"{job} ended with {self.processes[job].returncode}:\n{self.log(job).read_text()[-2000:]}"

    def members(self):
        return [job for job, (role, *_) in self.jobs.items() if role in ("consume", "copy")]

    def stop_producers(self):
        """Each first waits for its acknowledgements."""
        for job in [job for job, (role, *_) in self.jobs.items() if role == "produce"]:
            del self.jobs[job]
            self.processes[job].terminate()
            assert self.processes[job].wait(90) == 0, self.failure(job)
