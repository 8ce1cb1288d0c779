"""A real PostgreSQL server, with a password, that a test may stop and start."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

from service.embedded.processes import free_port


@dataclass(frozen=True)
class Postgres:
    programs: Path
    folder: Path
    host: str
    port: int
    password: str

    def run(self, program, *arguments):
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        command = [self.programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h {self.host} -p {self.port} -k '' -c fsync=off"
        self.run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def url(self, name):
        return f"postgresql://dpl:{self.password}@{self.host}:{self.port}/{name}"

    def new_database(self, name=None):
        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def running_postgres(host="127.0.0.1", port=None, password=None):
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not found[0]:
        pytest.skip("needs PostgreSQL's `initdb`")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        programs, folder = Path(found[0]).resolve().parent, Path(scratch)
        server = Postgres(programs, folder, host, port or free_port(), password or secrets.token_hex(12))
        (folder / "password").write_text(server.password)
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        login = ["--username=dpl", "--auth=scram-sha-256", f"--pwfile={folder}/password"]
        server.run("initdb", *login, "--no-sync", "--encoding=UTF8", "--locale=C")
        with (folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet scram-sha-256\n")
        server.start()
        try:
            yield server
        finally:
            server.stop()
