"""The gate on real runs. How often it is right depends on the machine, so `python test_diff.py` measures that."""

import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path

from support import Case, job, report, xprof


def record(framework, path, *flags):
    with job(framework, *flags) as target:
        xprof("capture", target, "--wait", "--delay=1s", "--duration=1s", "-o", path)
    return path


class Diff(Case):
    def test_planted_work_is_the_largest_new_op_and_the_rest_match(self):
        for framework in "jax", "tf":
            base, new = record(framework, self.folder / "base"), record(framework, self.folder / "new", "slow")
            rows = report("diff", base, new)["rows"]
            added = [row for row in rows if row["status"] == "new"]
            self.assertIn("planted", added[0]["framework_op"] or added[0]["name"])
            self.assertGreaterEqual(sum(row["status"] is None for row in rows), 10)


def gate(base, new):
    command = [os.environ["XPROF"], "diff", base, new, "--fail-above=5%", "--format=json"]
    return json.loads(subprocess.run(command, check=False, capture_output=True).stdout)


if __name__ == "__main__":
    for framework in "jax", "tf":
        with tempfile.TemporaryDirectory() as folder:
            same = [record(framework, Path(folder, f"same{nth}")) for nth in range(5)]
            slow = [record(framework, Path(folder, f"slow{nth}"), "slow") for nth in range(3)]
            repeats = [gate(*pair) for pair in itertools.permutations(same, 2)]
            planted = [gate(*pair) for pair in itertools.product(same, slow)]
        print(framework, "repeats that pass:", sum(not one["regressed"] for one in repeats), "of", len(repeats))
        print(framework, "slowdowns caught:", sum(one["regressed"] for one in planted), "of", len(planted))
        print(framework, "ranked first:", sum("planted" in str(one["rows"][0]) for one in planted), "of", len(planted))
        print(framework, "growth:", sorted(round(one["times"][0]["growth"], 2) for one in planted))
