"""Running the binary, and the servers that it talks to."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"


def xprof(*args, **options):
    done = subprocess.run(
        [os.environ["XPROF"], *map(str, args)], check=False, capture_output=True, timeout=300, **options
    )
    if done.returncode:
        raise AssertionError(f"{args} ended with {done.returncode}: {done.stderr.decode()}")
    return done.stdout


def report(*args, **options):
    return json.loads(xprof(*args, "--format", "json", **options))


@contextlib.contextmanager
def serving(command_for_port):
    """Starts a server on a free port, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(list(map(str, command_for_port(port))), stderr=subprocess.DEVNULL) as server:
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def job(framework, *flags):
    return serving(lambda port: [sys.executable, Path(__file__).with_name("job.py"), framework, port, *flags])


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
