"""A stand-in for Ray's REST API that records its launches, for tests of the controller's decisions alone."""

import json
import shlex
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from workers.attempt import OUTCOME, Attempt


@dataclass
class RecordingRay:
    nodes: list
    url: str = ""
    launches: dict = field(default_factory=dict)  # Attempts by id, in order.
    jobs: dict = field(default_factory=dict)  # What Ray says of each.
    errors: dict = field(default_factory=dict)  # The status to answer with, by the start of the path.
    lock: threading.Lock = field(default_factory=threading.Lock)

    def running(self):
        with self.lock:
            return [self.launches[name] for name, job in self.jobs.items() if job["status"] == "RUNNING"]

    def finish(self, attempt):
        attempt.job_folder.events.append(OUTCOME, attempt=attempt.id, error=None)
        self.jobs[attempt.id]["status"] = "SUCCEEDED"

    def kill(self, attempt, exit_status=-9, message="killed"):
        self.jobs[attempt.id] = {"status": "FAILED", "message": message, "driver_exit_code": exit_status}

    def answer(self, path, body):
        for start, status in self.errors.items():
            if path.startswith(start):
                return status, "no"
        if path.startswith("/api/v0/nodes"):
            return 200, {"data": {"result": {"result": [{"resources_total": node} for node in self.nodes]}}}
        if body and body["submission_id"] in self.launches:
            return 400, "already exists"
        if body:
            attempt = Attempt.model_validate_json(Path(shlex.split(body["entrypoint"])[-1]).read_bytes())
            self.launches[attempt.id], self.jobs[attempt.id] = attempt, {"status": "RUNNING", "message": ""}
            return 200, {}
        job = self.jobs.get(path.removeprefix("/api/jobs/").removesuffix("/stop"))
        if job and path.endswith("/stop"):
            job["status"] = "STOPPED"
        return (200, job) if job else (404, {})


@contextmanager
def recording_ray(*nodes):
    ray = RecordingRay(list(nodes))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            with ray.lock:
                status, document = ray.answer(self.path, json.loads(body or "null"))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        ray.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield ray
        finally:
            server.shutdown()
