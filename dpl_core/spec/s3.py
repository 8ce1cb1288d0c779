"""The requests made to object storage. Its endpoint and credentials are in the `AWS_*` variables."""

import errno
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any, NamedTuple

from dpl_core.errors import BucketError

CONNECTIONS = 16
_BUSY = (408, 429)  # Like any status from 500 up, these pass with time.
_locks: dict[int, threading.Lock] = {}  # The key is a process id: a fork may copy a lock while it is held.


class Object(NamedTuple):
    size: int
    etag: str  # It changes whenever the content does.


def children(bucket: str, prefix: str) -> dict[str, Object | None]:
    """Lists what lies directly under a prefix, by name. A folder is given as None."""
    found: dict[str, Object | None] = {}
    with _as_our_errors(bucket, prefix):
        pages = _client().get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
            for each in page.get("Contents", []):
                found.setdefault(each["Key"][len(prefix) :], Object(each["Size"], each["ETag"]))
            found |= {each["Prefix"][len(prefix) : -1]: None for each in page.get("CommonPrefixes", [])}
    # Consoles mark a folder with an object of no name, and a key may hold `..`, which no path can reach.
    return {name: each for name, each in found.items() if name not in ("", ".", "..")}


def has_children(bucket: str, prefix: str) -> bool:
    with _as_our_errors(bucket, prefix):
        page = _client().list_objects_v2(Bucket=bucket, Prefix=prefix, Delimiter="/", MaxKeys=1)
    return bool(page.get("Contents") or page.get("CommonPrefixes"))


def download(bucket: str, key: str, into: IO[bytes]) -> Object:
    """Writes an object to a stream, and returns the version that it got."""
    with _as_our_errors(bucket, key):
        answer = _client().get_object(Bucket=bucket, Key=key)
        shutil.copyfileobj(answer["Body"], into)
    into.flush()
    return Object(answer["ContentLength"], answer["ETag"])


def process_lock() -> threading.Lock:
    return _locks.setdefault(os.getpid(), threading.Lock())


def _client() -> Any:
    return _client_of(os.getpid())  # A forked loader must not share its parent's connections.


@cache
def _client_of(process: int) -> Any:
    import boto3  # Only jobs that name a bucket need it.
    import botocore.config
    import botocore.session

    session = botocore.session.get_session()
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        session.get_component("credential_provider").remove("iam-role")  # It would call a metadata address.
    config = botocore.config.Config(
        connect_timeout=10, max_pool_connections=CONNECTIONS, retries={"mode": "standard"}
    )
    try:
        return boto3.Session(botocore_session=session).client("s3", config=config)
    except ValueError:
        raise BucketError("AWS_ENDPOINT_URL: give an address such as https://storage.example:9000") from None


@contextmanager
def _as_our_errors(bucket: str, key: str) -> Iterator[None]:
    """Tells a missing object from an outage, which is a transient `OSError`, and from a refusal."""
    from botocore import exceptions, parsers

    broken_line = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        exceptions.FlexibleChecksumError,
        parsers.ResponseParserError,
    )
    try:
        yield
    except exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        if code == "NoSuchKey":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"s3://{bucket}/{key}") from None
        if status >= 500 or status in _BUSY or code == "RequestTimeout":
            raise _outage(bucket, f"status {status}") from None
        raise _refusal(bucket, str(code)) from None
    except broken_line as error:
        raise _outage(bucket, type(error).__name__) from None
    except exceptions.BotoCoreError as error:
        raise _refusal(bucket, type(error).__name__) from None


def _outage(bucket: str, cause: str) -> OSError:
    return OSError(errno.EHOSTUNREACH, f"the object storage does not answer ({cause})", f"s3://{bucket}")


def _refusal(bucket: str, cause: str) -> BucketError:
    return BucketError(
        f"the bucket s3://{bucket} cannot be read ({cause}). Check its name, and that AWS_ENDPOINT_URL, "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY allow listing and reading it wherever the job runs."
    )
