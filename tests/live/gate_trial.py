"""Counts the gate's outcomes on real runs: XPROF=BINARY python gate_trial.py FOLDER

Five runs make the baseline, twenty are unchanged, and twenty have 10% more layers. They are recorded in a shuffled order
beside a process that keeps a core busy, so that a machine that drifts affects all three groups alike. JAX's own reader
says how much slower each run really was, which tells a fault of the gate from one of the machine. The counts depend on
the machine, so this is a measurement and no test.
"""

import collections
import json
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

from jax.profiler import ProfileData
from support import xprof
from test_diff import record

RUNS = {"base": 5, "same": 20, "deeper": 20}
LIMIT_PERCENT = 5


def path_of(framework, group, nth):
    return Path(sys.argv[1], f"{framework}-{group}{nth}.xplane.pb")


def record_all(framework):
    runs = [(group, nth) for group, count in RUNS.items() for nth in range(count)]
    random.Random(0).shuffle(runs)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load:
        try:
            for group, nth in runs:
                if not (path := path_of(framework, group, nth)).exists():
                    record(framework, path, group)
        finally:
            load.kill()


def step_ns(path):
    lines = (line for plane in ProfileData.from_file(str(path)).planes for line in plane.lines)
    steps = (event for line in lines for event in line.events if event.name.split()[:1] == ["train"])
    return statistics.geometric_mean(event.duration_ns for event in steps)


def outcome(base, new, flag):
    command = [os.environ["XPROF"], "diff", base, new, flag, f"{LIMIT_PERCENT}%", "--format=json"]
    return json.loads(subprocess.run(command, check=False, capture_output=True).stdout)["outcome"]


for framework in "jax", "tf":
    record_all(framework)
    base = Path(sys.argv[1], f"{framework}.json")
    base.unlink(missing_ok=True)
    base_runs = [path_of(framework, "base", nth) for nth in range(RUNS["base"])]
    for run in base_runs:
        xprof("diff", run, "--save-baseline", base, "--append")
    base_ns = statistics.geometric_mean(map(step_ns, base_runs))
    counts = collections.defaultdict(collections.Counter)
    for group in "same", "deeper":
        for nth in range(RUNS[group]):
            run = path_of(framework, group, nth)
            is_past = step_ns(run) > base_ns * (1 + LIMIT_PERCENT / 100)
            counts[group, "time, really past" if is_past else "time, really within"][
                outcome(base, run, "--fail-above")
            ] += 1
            counts[group, "work"][outcome(base, run, "--fail-work-above")] += 1
    for (group, gate), outcomes in sorted(counts.items()):
        print(framework, group, gate, dict(outcomes), flush=True)
