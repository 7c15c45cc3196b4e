"""`capture -- COMMAND` on JAX and TensorFlow programs that know nothing of profiling."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

from support import Case, report

HERE = Path(__file__).parent
STEPS = 20


def python(*args):
    return [sys.executable, *map(str, args)]


def job(framework, steps=STEPS, *ending):
    return python(HERE / "plain_job.py", framework, steps, *ending)


def script(*lines):
    return python("-c", "\n".join([f"import sys; sys.path.append({str(HERE)!r}); from plain_job import *", *lines]))


class Launch(Case):
    def setUp(self):
        super().setUp()
        self.logs = self.folder / "logs"

    @contextlib.contextmanager
    def start(self, flags, command, **variables):
        with subprocess.Popen(
            [os.environ["XPROF"], "capture", *flags, "--", *command],
            cwd=self.folder,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as capture:
            try:
                yield capture
            finally:
                if capture.poll() is None:
                    os.killpg(capture.pid, signal.SIGKILL)

    def finish(self, capture, code):
        """Returns the output and the messages. The pipes close only when no process of the job is left."""
        output, messages = capture.communicate(timeout=300)
        self.assertEqual(capture.returncode, code, messages)
        return output, messages

    def launch(self, flags, command, code=0, **variables):
        with self.start(flags, command, **variables) as capture:
            return self.finish(capture, code)

    def steps(self, *flags):
        return len(report("step-events", self.logs, *flags)["rows"])

    def hosts(self):
        return report("inspect", self.logs)["hosts"]

    def python_calls(self):
        rows = report("op-stats", self.logs, "--by=event", "--filter=load_batch")["rows"]
        return sum(row["occurrences"] for row in rows)

    def test_each_framework_is_recorded_to_its_end_and_gets_a_verdict(self):
        for framework, producer in ("jax", "JAX"), ("tf", "TensorFlow"):
            output, messages = self.launch([], job(framework))
            self.assertEqual(output, "ready\n")
            warm_steps = STEPS - sum(row["warm_up"] for row in report("step-events", self.logs)["rows"])
            self.assertIn(warm_steps, (STEPS - 1, STEPS))
            self.assertRegex(messages, rf"\n{warm_steps} steps: median .* Bound by .*\n(.*\n)*.*xprof \S+ logs/")
            self.assertEqual([host["producer"] for host in self.hosts()], [producer])
            self.assertEqual((self.steps(), self.python_calls()), (STEPS, 0))

    def test_the_tracer_flags_apply_or_are_reported(self):
        for framework, lacking in ("jax", "--device-tracer-level"), ("tf", "--advanced"):
            flags = ["--python-tracer-level=1", "--no-hlo", "--device-tracer-level=0", "--advanced=a=1"]
            _, messages = self.launch(flags, job(framework), COMPILE="1")
            self.assertEqual([line.split()[1] for line in messages.splitlines() if "no effect" in line], [lacking])
            self.assertEqual((self.python_calls(), report("inspect", self.logs)["modules"]), (STEPS, []))

    def test_a_shell_script_and_python_m_beside_the_users_sitecustomize(self):
        (self.folder / "sitecustomize.py").write_text("MARK = 'mine'")
        ending = "print(sys.modules['sitecustomize'].MARK, os.environ['PYTHONPATH'].split(':')[0] in sys.path)"
        line = shlex.join(python("-m", "plain_job", "jax", STEPS, ending))
        output, _ = self.launch([], ["sh", "-c", f"cd / && {line}; true"], PYTHONPATH=f"{self.folder}:{HERE}")
        self.assertEqual((output, self.steps()), ("ready\nmine False\n", STEPS))

    def test_two_ranks_become_the_hosts_of_one_run(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
        rank = shlex.join(job("jax"))
        self.launch([], ["sh", "-c", f"RANK=1 {rank} & RANK=0 {rank} && wait $!"], COORDINATOR=coordinator)
        names = [host["host"] for host in self.hosts()]
        self.assertEqual([name.rsplit("-", 1)[1] for name in names], ["rank0", "rank1"])
        self.assertEqual([self.steps("--host", name) for name in names], [STEPS, STEPS])

    def test_forked_children_are_hosts_and_never_save_their_parents_profile(self):
        fork = "child = multiprocessing.get_context('fork').Process(target={}); child.start(); child.join()"
        lines = [fork.format("lambda: train('jax', 7)"), f"train('jax', {STEPS})", fork.format("load_batch")]
        _, messages = self.launch(["-o", "one.xplane.pb"], script("import jax, multiprocessing", *lines))
        self.assertIn("-o holds one process", messages)
        self.logs = self.folder
        self.assertEqual(sorted(self.steps("--host", host["host"]) for host in self.hosts()), [7, STEPS])

    def test_a_job_that_fails_keeps_its_profile_and_its_exit_code(self):
        for ending, code in ("sys.exit(7)", 7), ("1 / 0", 1), ("os._exit(9)", 9), ("os.kill(os.getpid(), 15)", 143):
            self.logs = self.folder / f"{code}.xplane.pb"
            self.launch(["-o", self.logs], job("jax", STEPS, ending), code)
            self.assertEqual(self.steps(), STEPS)
        _, messages = self.launch([], job("jax", STEPS, "os.kill(os.getpid(), 9)"), 137)
        self.assertIn("killed before it could save", messages)

    def test_a_profile_that_cannot_be_saved_is_left_in_the_temporary_folder(self):
        _, messages = self.launch([], job("jax", STEPS, "open('logs', 'w')"), 2, TMPDIR=str(self.folder))
        [self.logs] = self.folder.glob("xprof-*/processes")
        self.assertIn(f"left in {self.logs}", messages)
        self.assertEqual(self.steps(), STEPS)

    def test_the_jobs_own_signal_handler_is_left_alone(self):
        handle = "earlier = signal.signal(15, lambda *args: callable(earlier) and earlier(*args))"
        lines = ["import jax, signal", handle, f"train('jax', {STEPS})", "os.kill(os.getpid(), 15)", "print('alive')"]
        self.assertEqual((self.launch([], script(*lines))[0], self.steps()), ("ready\nalive\n", STEPS))

    def test_ctrl_c_keeps_the_profile(self):
        waits = "print('trained', flush=True) or [time.sleep(0.1) for _ in range(6000)]"
        for framework, send in ("jax", os.killpg), ("jax", os.kill), ("tf", os.killpg):
            with self.start([], job(framework, STEPS, waits)) as capture:
                self.assertEqual([capture.stdout.readline() for _ in range(2)], ["ready\n", "trained\n"])
                send(capture.pid, signal.SIGINT)
                _, messages = self.finish(capture, 130)
            self.assertEqual((messages.count("KeyboardInterrupt"), self.steps()), (1, STEPS))

    def test_the_job_runs_on_after_the_duration(self):
        with self.start(["--duration=2s"], job("jax", STEPS, "print(input())")) as capture:
            next(line for line in capture.stderr if "runs on" in line)
            self.assertTrue(report("inspect", self.logs)["events"])
            capture.stdin.write("still here\n")
            self.assertEqual(self.finish(capture, 0)[0], "ready\nstill here\n")

    def test_stop_ends_all_of_the_job(self):
        for framework in "jax", "tf":
            line = f"(sleep 600 & {shlex.join(job(framework, 0))}; echo next); echo last"
            output, _ = self.launch(["--duration=3s", "--stop"], ["sh", "-c", line])
            self.assertEqual(output, "ready\n")
            self.assertGreater(self.steps(), 3)

    def test_a_delay_leaves_the_start_out(self):
        _, messages = self.launch(["--delay=1h"], job("jax"), 4)
        self.assertIn("before --delay had passed", messages)
        self.launch(["--delay=10s", "--duration=2s", "--stop", "--python-tracer-level=1"], job("jax", 0))
        self.assertGreater(min(self.steps(), self.python_calls()), 3)

    def test_a_job_that_profiles_itself_keeps_its_own_profile(self):
        sessions = {"jax": "jax.profiler.trace('own')", "tf": "tf.profiler.experimental.Profile('own')"}
        for framework, imported in ("jax", "jax"), ("tf", "tensorflow as tf"):
            lines = [f"import {imported}", f"train('{framework}', 7)", f"with {sessions[framework]}:"]
            _, messages = self.launch([], script(*lines, f"    train('{framework}', {STEPS})"))
            self.assertIn("profiles itself", messages)
            self.assertEqual((self.steps(), len(report("step-events", self.folder / "own")["rows"])), (7, STEPS))

    def test_a_job_that_profiles_itself_from_its_start_leaves_nothing_to_record(self):
        lines = ["import jax", "with jax.profiler.trace('own'):", f"    train('jax', {STEPS})"]
        _, messages = self.launch([], script(*lines), 4)
        self.assertEqual([line[:30] for line in messages.splitlines()], ["error: the job profiles itself"])
        self.logs = self.folder / "own"
        self.assertEqual(self.steps(), STEPS)

    def test_a_job_with_both_frameworks(self):
        both = script("train('tf', 7)", f"train('jax', {STEPS})")
        self.assertIn("--framework tensorflow", self.launch([], both)[1])
        self.assertEqual((len(self.hosts()), self.steps()), (1, STEPS))
        self.launch(["--framework=tensorflow"], both)
        self.assertEqual((len(self.hosts()), self.steps()), (1, 7))

    def test_a_job_that_uses_no_framework_is_told_why(self):
        unused = "import jax; assert not jax._src.xla_bridge.backends_are_initialized()"
        for arguments, cause in [
            (["-c", "pass"], "never imported"),
            (["-c", unused], "never ran anything"),
            (["-I", "-c", "pass"], "PYTHONPATH"),
        ]:
            self.assertIn(cause, self.launch([], python(*arguments), 4)[1])
        self.assertEqual(list(self.folder.iterdir()), [])
