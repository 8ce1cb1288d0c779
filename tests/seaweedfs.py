"""A real S3 server on loopback, which reports to nobody."""

import json
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from service.embedded.processes import LOOPBACK, free_port

BUCKET = "frames"
KEY, SECRET = "tests", "only-for-tests"


@contextmanager
def running_s3():
    """Sets the variables by which the product finds the server, and yields a client that may write."""
    if not (weed := shutil.which("weed")):
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    servers = ("master", "volume", "filer", "s3")
    ports = {f"{server}.port{kind}": free_port() for server in servers for kind in ("", ".grpc")}
    variables = {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": LOOPBACK,
        "no_proxy": LOOPBACK,
    }
    with (
        tempfile.TemporaryDirectory(prefix="s3-", dir="/tmp") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        identity = {
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "dir": folder,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "master.peers": "none",  # It then holds no election.
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 16,
            "volume.minFreeSpace": 0,
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [
            weed,
            f"-logdir={folder}",
            "server",
            *(f"-{name}={value}" for name, value in options.items()),
        ]
        for name, value in variables.items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        ) as server:
            try:
                _create_bucket(client, server)
                yield client
            finally:
                server.kill()


def _create_bucket(client, server):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline and server.poll() is None:
        with suppress(BotoCoreError, ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"1")
            return
        time.sleep(0.3)
    pytest.fail("SeaweedFS did not start")


def upload(client, folder, prefix):
    """Copies a folder into the bucket, and returns its address."""
    for path in filter(Path.is_file, folder.rglob("*")):
        client.put_object(Bucket=BUCKET, Key=f"{prefix}/{path.relative_to(folder)}", Body=path.read_bytes())
    return f"s3://{BUCKET}/{prefix}"
