"""Inputs and outputs in buckets. Every client gets its endpoint and its keys, so none looks for them elsewhere."""

import base64
import contextlib
import functools
import gzip
import http.server
import json
import os
import random
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import boto3
import botocore.config
import trustme
from azure.storage.blob import BlobServiceClient
from support import FIXTURES, Case, job, report, serving, xprof

GPU, TPU, JAX = (FIXTURES / f"{name}.xplane.pb" for name in ("built-gpu", "built-tpu", "jax-cpu"))
SECRET = base64.b64encode(b"never to be printed").decode()
# Without the user's variables and home, there are no other credentials and no proxy.
BARE = {"PATH": os.environ["PATH"], "HOME": os.devnull}
STARTUP_SECONDS = 120


@contextlib.contextmanager
def listening(command_for_port):
    with serving(command_for_port) as address:
        host, port = address.split(":")
        deadline = time.monotonic() + STARTUP_SECONDS
        while True:
            with contextlib.suppress(OSError), socket.create_connection((host, port)):
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"{command_for_port(port)} did not start")
            time.sleep(0.1)
        yield f"http://{address}"


def refusal(*args, env):
    done = subprocess.run([os.environ["XPROF"], *map(str, args)], check=False, capture_output=True, text=True, env=env)
    assert (done.returncode, done.stdout) == (2, ""), done
    assert SECRET not in done.stderr, done.stderr
    return done.stderr


class AnyBucket:
    """What holds for every service. `put`, `get` and `keys` go through the service's own client."""

    def test_a_run_is_written_and_found_again(self):
        xprof("export", TPU, "--logdir", f"{self.url}/logs", "--run", "2026_01_01_00_00_00", env=self.env)
        xprof("export", JAX, "--logdir", f"{self.url}/logs/", env=self.env, cwd=self.folder)
        self.assertEqual(os.listdir(self.folder), [])
        newest = max(key for key in self.keys() if key.endswith(".xplane.pb"))
        self.assertEqual(self.get(newest), JAX.read_bytes())
        for place in "", "/logs", "/logs/", f"/{Path(newest).parent}", f"/{newest}":
            self.assertEqual(report("op-stats", self.url + place, env=self.env), report("op-stats", JAX))

    def test_a_report_is_written_and_replaced(self):
        for profile in GPU, TPU:
            xprof("op-stats", profile, "-o", f"{self.url}/a b/öps%20.json.gz", env=self.env)
            self.assertEqual(json.loads(gzip.decompress(self.get("a b/öps%20.json.gz"))), report("op-stats", profile))

    def test_a_large_profile_goes_in_parts_and_comes_back_in_ranges(self):
        # An unknown field of 20 MiB.
        large = b"\x7a\x80\x80\x80\x0a" + random.Random(1).randbytes(20 << 20) + GPU.read_bytes()
        for _ in range(2):
            xprof("export", "-", "-o", f"{self.url}/large.xplane.pb", input=large, env=self.env)
        self.assertTrue(self.get("large.xplane.pb") == large)
        self.assertTrue(xprof("export", f"{self.url}/large.xplane.pb", "--format=xplane", env=self.env) == large)

    def test_no_output_replaces_a_profile(self):
        self.put("capture", GPU.read_bytes())
        target = f"{self.url}/capture"
        self.assertIn("it is a profile", refusal("op-stats", TPU, "-o", target, env=self.env))
        self.assertIn("--force", refusal("export", TPU, "--format=xplane", "-o", target, env=self.env))
        narrowed = ("export", f"{self.url}//capture", "--time=..1ms", "--format=xplane", "--force", "-o", target)
        self.assertIn("it is an input", refusal(*narrowed, env=self.env))
        self.assertEqual(self.get("capture"), GPU.read_bytes())
        xprof("export", TPU, "--format=xplane", "--force", "-o", target, env=self.env)
        self.assertEqual(self.get("capture"), TPU.read_bytes())

    def test_a_trace_stands_in_for_an_empty_profile(self):
        names = {"ph": "M", "pid": 701, "name": "process_name", "args": {"name": "/host:CPU"}}
        op = {"ph": "X", "pid": 701, "tid": 1, "ts": 0, "dur": 2, "name": "add:Add"}
        self.put("plugins/profile/run/w.xplane.pb", b"")
        self.put("plugins/profile/run/w.trace.json.gz", gzip.compress(json.dumps([names, op]).encode()))
        self.assertEqual(report("op-stats", self.url, env=self.env)["rows"][0]["self_ps"], 2_000_000)
        self.assertIn("0 bytes", refusal("op-stats", f"{self.url}/plugins/profile/run/w.xplane.pb", env=self.env))

    def test_runs_are_compared_and_written_as_parquet(self):
        self.put("run/w.xplane.pb", GPU.read_bytes())
        xprof("diff", GPU, "--save-baseline", f"{self.url}/base.json", env=self.env)
        for base in "run", "run/w.xplane.pb", "base.json":
            rows = report("diff", f"{self.url}/{base}", f"{self.url}/run", env=self.env)["rows"]
            self.assertEqual(rows, report("diff", GPU, GPU)["rows"])
        for place in self.url, self.folder:
            xprof("export", GPU, "-o", f"{place}/events.parquet", env=self.env)
        name = "events.parquet/host=gpu-host/events.parquet"
        self.assertEqual(self.get(name), (self.folder / name).read_bytes())

    def test_what_is_missing_is_named(self):
        self.put("logs/plugins/profile/2026_01_01_00_00_00/w.xplane.pb", GPU.read_bytes())
        self.put("logs/plugins/profile/2026_01_02_00_00_00/killed.txt", b"killed")
        self.assertIn("2026_01_02_00_00_00, holds no profile", refusal("op-stats", f"{self.url}/logs", env=self.env))
        self.assertIn("no such object", refusal("op-stats", f"{self.url}/log", env=self.env))
        self.assertIn("it is a directory", refusal("op-stats", GPU, "-o", f"{self.url}/logs", env=self.env))
        self.assertIn("404", refusal("export", GPU, "--logdir", f"{self.url}-other/logs", env=self.env))
        self.assertIn("environment", refusal("op-stats", f"{self.url}/logs?sig={SECRET}", env=self.env))


class OnMoto(AnyBucket):
    @classmethod
    def setUpClass(cls):
        cls.log = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "requests"
        start = 'exec "$0" -m moto.server -H 127.0.0.1 -p "$1" >>"$2" 2>&1'
        cls.endpoint = cls.enterClassContext(listening(lambda port: ["sh", "-c", start, sys.executable, port, cls.log]))
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
        cls.client = boto3.client("s3", endpoint_url=cls.endpoint, config=botocore.config.Config(proxies={}), **keys)

    def setUp(self):
        super().setUp()
        self.bucket = uuid.uuid4().hex
        self.url = f"{self.scheme}://{self.bucket}"
        self.client.create_bucket(Bucket=self.bucket)

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def keys(self):
        return [entry["Key"] for entry in self.client.list_objects_v2(Bucket=self.bucket)["Contents"]]


class Amazon(OnMoto, Case):
    scheme = "s3"

    @property
    def env(self):
        return BARE | {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": SECRET}

    def test_the_latest_run_is_found_without_reading_the_others(self):
        for day in range(1, 5):
            self.put(f"plugins/profile/2026_01_0{day}_00_00_00/", b"")
            self.put(f"plugins/profile/2026_01_0{day}_00_00_00/day{day}.xplane.pb", GPU.read_bytes())
        self.log.write_text("")
        self.assertEqual(report("op-stats", self.url, env=self.env), report("op-stats", GPU))
        fetched = [line for line in self.log.read_text().splitlines() if ".xplane.pb" in line]
        self.assertEqual(["day4" in line for line in fetched], [True])

    def test_ranks_in_folders_of_their_own_are_one_run(self):
        ranks = sorted((FIXTURES / "planted/quiet").glob("rank*"))
        for number, rank in enumerate(ranks):
            self.put(f"r{number}/plugins/profile/2026_01_01_00_00_0{number}/{rank.name}", rank.read_bytes())
        self.log.write_text("")
        self.assertEqual(report("step-events", self.url, env=self.env), report("step-events", *ranks))
        self.assertEqual(self.log.read_text().count(".xplane.pb"), len(ranks))

    def test_keys_and_endpoint_come_from_a_profile(self):
        self.put("w.xplane.pb", GPU.read_bytes())
        (self.folder / ".aws").mkdir()
        config = f"[profile work]\nendpoint_url = {self.endpoint}\n[profile sso]\nsso_session = company\n"
        (self.folder / ".aws/config").write_text(config)
        keys = f"[work]\naws_access_key_id = test\naws_secret_access_key = {SECRET}\n"
        (self.folder / ".aws/credentials").write_text(keys)
        env = BARE | {"HOME": str(self.folder), "AWS_METADATA_ENDPOINT": self.endpoint}
        self.assertEqual(report("op-stats", self.url, env=env | {"AWS_PROFILE": "work"}), report("op-stats", GPU))
        for profile, advice in ("sso", "export-credentials"), ("other", "does not exist"):
            chosen = {"AWS_PROFILE": profile, "AWS_ENDPOINT_URL": self.endpoint}
            self.assertIn(advice, refusal("op-stats", self.url, env=env | chosen))

    def test_a_capture_goes_to_the_bucket(self):
        with job("jax") as target:
            flags = ("--wait", "--delay=1s", "--duration=1s", "--logdir", f"{self.url}/logs")
            xprof("capture", target, *flags, env=self.env, cwd=self.folder)
        self.assertEqual(os.listdir(self.folder), [])
        self.assertTrue(report("op-stats", f"{self.url}/logs", env=self.env)["rows"])


class Google(OnMoto, Case):
    """Cloud Storage's XML API, which xprof uses, has the requests of S3's. Its emulators have only the JSON API."""

    scheme = "gs"

    @property
    def env(self):
        return BARE | {"GOOGLE_BASE_URL": self.endpoint, "GOOGLE_BEARER_TOKEN": SECRET}


class Azure(AnyBucket, Case):
    @classmethod
    def setUpClass(cls):
        start = (
            f'AZURITE_ACCOUNTS=account:{SECRET} exec "$0" --blobHost 127.0.0.1 --blobPort "$1" "${{@:2}}" >/dev/null'
        )
        flags = ("--inMemoryPersistence", "--skipApiVersionCheck", "--silent", "--disableTelemetry")
        server = listening(lambda port: ["bash", "-c", start, os.environ["XPROF_AZURITE"], port, *flags])
        cls.endpoint = f"{cls.enterClassContext(server)}/account"
        connection = f"AccountName=account;AccountKey={SECRET};BlobEndpoint={cls.endpoint}"
        cls.env = BARE | {"AZURE_STORAGE_CONNECTION_STRING": connection}
        cls.client = BlobServiceClient.from_connection_string(connection, use_env_settings=False)

    def setUp(self):
        super().setUp()
        self.container = self.client.create_container(uuid.uuid4().hex)
        self.url = f"az://{self.container.container_name}"

    def put(self, key, data):
        self.container.upload_blob(key, data)

    def get(self, key):
        return self.container.download_blob(key).readall()

    def keys(self):
        return list(self.container.list_blob_names())

    def test_a_history_grows_and_loses_no_run_of_another_process(self):
        save = ("--save-baseline", f"{self.url}/base.json")
        for _ in range(2):
            xprof("diff", GPU, *save, "--append", env=self.env)
        self.assertEqual(len(report("diff", save[1], env=self.env)["rows"]), 2)
        self.assertIn("history of 2 runs", refusal("diff", GPU, *save, env=self.env))
        pipe = self.folder / "pipe"
        os.mkfifo(pipe)
        command = [os.environ["XPROF"], "diff", pipe, *save, "--append"]
        slow = self.enterContext(subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE, text=True))
        # It opens its input after it has read the history.
        with pipe.open("wb") as profile:
            xprof("diff", GPU, *save, "--append", env=self.env)
            profile.write(GPU.read_bytes())
        self.assertIn("another process", slow.communicate()[1])
        self.assertEqual(len(report("diff", save[1], env=self.env)["rows"]), 3)

    def test_a_wrong_key_is_named_as_the_cause(self):
        self.put("w.xplane.pb", GPU.read_bytes())
        env = BARE | {"AZURE_STORAGE_ACCOUNT": "account", "AZURE_STORAGE_ENDPOINT": self.endpoint}
        self.assertEqual(report("devcaps", self.url, env=env | {"AZURE_STORAGE_KEY": SECRET}), report("devcaps", GPU))
        message = refusal("devcaps", self.url, env=env | {"AZURE_STORAGE_KEY": "d3Jvbmc="})
        self.assertRegex(message, "403 Forbidden.*AZURE_STORAGE_KEY")


class Web(Case):
    def test_a_server_is_trusted_only_with_its_certificate(self):
        authority = trustme.CA()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        quiet = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
        handler = functools.partial(quiet, directory=FIXTURES)
        server = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.shutdown)
        url = f"https://127.0.0.1:{server.server_port}/{GPU.name}?sig={SECRET}"
        for name, issuer in ("right", authority), ("wrong", trustme.CA()):
            issuer.cert_pem.write_to_path(self.folder / name)
        env = BARE | {"SSL_CERT_FILE": str(self.folder / "right")}
        self.assertEqual(report("op-stats", url, env=env), report("op-stats", GPU))
        self.assertIn("certificate", refusal("op-stats", url, env=env | {"SSL_CERT_FILE": str(self.folder / "wrong")}))
