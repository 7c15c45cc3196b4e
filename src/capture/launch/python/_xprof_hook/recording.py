"""One process's recording, and what it tells xprof of itself. `../../shared_folder.rs` describes the files."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import SHARED_FOLDER
from .profilers import Profiler

SETTINGS = json.loads(Path(SHARED_FOLDER, "settings.json").read_bytes())


def pass_gate(name: str, waits: bool) -> bool:
    """Whether xprof has opened a gate. A gate is a lock, so waiting costs the job nothing and ends if xprof dies."""
    try:
        with open(Path(SHARED_FOLDER, name)) as gate:
            fcntl.flock(gate, fcntl.LOCK_SH | (0 if waits else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


# The hook's own work and waits are not the job's. A call of `setprofile` from Python would be traced, and its end not.
leave_thread_untraced = functools.partial(sys.setprofile, None)


class Recording:
    def __init__(self, framework: str) -> None:
        self.framework = framework
        self.profiler: Profiler | None = None
        self.lock = threading.RLock()
        self.folder = Path(tempfile.mkdtemp(dir=Path(SHARED_FOLDER, "processes")))
        self.busy = os.open(self.folder / "busy", os.O_CREAT | os.O_WRONLY)
        fcntl.flock(self.busy, fcntl.LOCK_EX)
        self.has_begun = False
        self.has_ended = False
        self.rank: int | None = None
        self.remarks: list[Any] = []
        self.publish()

    def publish(self) -> None:
        status = {
            "pid": os.getpid(),
            "host": socket.gethostname(),
            "rank": self.rank,
            "has_begun": self.has_begun,
            "has_ended": self.has_ended,
            "remarks": self.remarks,
        }
        with contextlib.suppress(OSError):
            (self.folder / "status.new").write_text(json.dumps(status))
            (self.folder / "status.new").replace(self.folder / "status.json")

    def remark(self, remark: Any) -> None:
        with self.lock:
            self.remarks.append(remark)
            self.publish()

    @contextlib.contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """No fault of the recording may reach the job."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.remark({"failed": f"{type(error).__name__}: {error}"})
            self.end()

    def follow_gates(self, profiler: Profiler) -> None:
        has_tried_to_begin = threading.Event()

        def follow() -> None:
            with self.reporting_failure():
                pass_gate("begin", waits=True)
                self.begin(profiler)
            leave_thread_untraced()
            has_tried_to_begin.set()
            with self.reporting_failure():
                pass_gate("end", waits=True)
                self.end()

        with self.reporting_failure():
            self.rank = profiler.rank()
            if pass_gate("end", waits=False):
                self.remark("too_late")
                self.end()
                return
            threading.Thread(target=follow, name="xprof", daemon=True).start()
            # Without this, the job's first op could be missed.
            if pass_gate("begin", waits=False):
                has_tried_to_begin.wait()

    def begin(self, profiler: Profiler) -> None:
        with self.lock:
            if self.has_ended or pass_gate("end", waits=False):
                return
            if profiler.is_taken():
                self.remark("profiles_itself")
                self.end()
                return
            lacking = profiler.start(SETTINGS["options"], self.folder)
            leave_thread_untraced()
            self.remarks += [{"lacks_option": name} for name in lacking]
            self.profiler = profiler
            self.has_begun = True
            self.publish()

    def give_way(self) -> None:
        """Frees the profiler for the job, since a process can have only one session."""
        with self.lock:
            if self.profiler:
                self.remark("profiles_itself")
                self.end()

    def end(self, keeps_profile: bool = True) -> None:
        with self.lock:
            if self.has_ended:
                return
            self.has_ended = True
            profiler = self.profiler
            self.profiler = None
            with self.reporting_failure():
                if profiler:
                    profiler.save(self.folder / "profile.new")
                    if keeps_profile:
                        (self.folder / "profile.new").replace(self.folder / "profile.xplane.pb")
            self.publish()
            os.close(self.busy)

    def disown(self) -> None:
        """Keeps a forked child from holding its parent's lock."""
        if not self.has_ended:
            os.close(self.busy)
