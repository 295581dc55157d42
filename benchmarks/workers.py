"""Processes that work side by side, of which one at a time may have the machine to itself."""

import contextlib
import faulthandler
import fcntl
import json
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STARTED = time.monotonic()


def note(text: str) -> None:
    name = multiprocessing.current_process().name
    print(f"[{time.monotonic() - STARTED:5.1f} s] {name}: {text}", file=sys.stderr, flush=True)


def tell(workers: Iterable[int], what: signal.Signals) -> None:
    """Each worker leads a process group, so the signal also reaches its compilers."""
    for worker in workers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker, what)


def end(worker: Any) -> None:
    """The worker gets a moment to show its stack."""
    tell([worker.pid], signal.SIGTERM)
    tell([worker.pid], signal.SIGCONT)
    worker.join(0.3)
    tell([worker.pid], signal.SIGKILL)
    worker.kill()  # A worker that is still starting has no group yet.
    worker.join()


@dataclass(frozen=True)
class Job:
    name: str
    call: Callable[[], None]


@dataclass(frozen=True)
class Pool:
    """Runs each job in a process of its own. `folder` holds the lock, ids and results."""

    folder: Path
    size: int
    # A job may take this many seconds.
    patience: float
    # Every job ends by this reading of time.monotonic().
    deadline: float
    # A worker that keeps the others waiting for more seconds shows its stack and ends.
    longest_turn: float

    @contextlib.contextmanager
    def alone(self, pause: bool) -> Iterator[None]:
        """Keeps other workers out of such blocks. With `pause` they do not run at all."""
        with open(self.folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            workers = (int(path.stem) for path in self.folder.glob("*.pid"))
            others = [worker for worker in workers if pause and worker != os.getpid()]
            if self.size > 1:
                faulthandler.dump_traceback_later(self.longest_turn, exit=True)
            start = time.monotonic()
            try:
                tell(others, signal.SIGSTOP)
                yield
            finally:
                tell(others, signal.SIGCONT)
                faulthandler.cancel_dump_traceback_later()
                if (held := time.monotonic() - start) > 1 and self.size > 1:
                    note(f"kept the others waiting for {held:.1f} s")

    def leave(self, name: str, result: Any) -> None:
        """The rename keeps a worker that is ended from leaving half a result."""
        draft = self.folder / f"{name}.draft"
        draft.write_text(json.dumps(result))
        draft.rename(self.folder / f"{name}.json")

    def collect(self, name: str) -> Any:
        """Takes what a worker has left under this name, or gives None."""
        path = self.folder / f"{name}.json"
        result = json.loads(path.read_text()) if path.exists() else None
        path.unlink(missing_ok=True)
        return result

    def work(self, job: Job) -> None:
        os.setpgrp()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        faulthandler.register(signal.SIGTERM, chain=True)
        with self.alone(pause=False):  # A worker that is being timed could not pause this one.
            (self.folder / f"{os.getpid()}.pid").touch()
        job.call()

    def run(self, jobs: list[Job], start_method: str) -> Iterator[tuple[Job, str]]:
        """Yields each job as it ends, with the cause to give for any result that it lacks."""
        context: Any = multiprocessing.get_context(start_method)
        waiting = list(jobs)
        running: dict[Any, tuple[Job, float]] = {}
        try:
            while running or (waiting and time.monotonic() < self.deadline):
                while waiting and len(running) < self.size and time.monotonic() < self.deadline:
                    job = waiting.pop(0)
                    worker = context.Process(target=self.work, args=(job,), name=job.name)
                    worker.start()
                    running[worker] = job, min(self.deadline, time.monotonic() + self.patience)
                time.sleep(0.1)
                for worker, (job, limit) in list(running.items()):
                    if not worker.is_alive():
                        cause = f"its process ended with code {worker.exitcode}"
                    elif time.monotonic() > limit:
                        flag = "--seconds" if limit == self.deadline else "--patience"
                        cause = f"it ran out of time; see {flag}"
                        end(worker)
                    else:
                        continue
                    (self.folder / f"{worker.pid}.pid").unlink(missing_ok=True)
                    del running[worker]
                    if worker.exitcode:  # It may have died with the others paused.
                        tell([other.pid for other in running], signal.SIGCONT)
                    yield job, cause
        finally:  # Ctrl-C does not reach the workers' own process groups.
            for worker in running:
                end(worker)
        for job in waiting:
            yield job, "no time was left to start it; see --seconds"
