"""Each provider's emulator, behind a proxy that records requests and can fail them. All on loopback."""

import base64
import http.client
import json
import os
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from evalshift_otel_exporters.sinks.buckets import spool
from tests.support.processes import BIN, ROOT

INSTALLED = ROOT / ".venv-emulators"
PATIENT = "from evalshift_otel_exporters.sinks import object_store; object_store.EXIT_SECONDS = 600"
"""The first line of a program whose uploads must not depend on how busy the machine is at its exit."""


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _running(program, arguments, folder, **settings):
    if not program.exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{program.name} is not installed: run .ci/emulators")
    port = free_port()
    process = subprocess.Popen(
        [program, *arguments.format(port=port).split()],
        cwd=folder,
        env={**os.environ, **settings},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        until(lambda: process.poll() is not None or listening(port))
        assert process.poll() is None, f"{program.name} did not start"
        yield port
    finally:
        process.kill()
        process.wait()


class S3:
    uri = "s3://{}"

    @staticmethod
    def start(folder):
        return _running(BIN / "moto_server", "-H 127.0.0.1 -p {port}", folder)

    def __init__(self, port):
        import boto3

        self.port = port
        self.client = boto3.Session("test", "test", region_name="us-east-1").client(
            "s3", endpoint_url=f"http://127.0.0.1:{port}"
        )

    def settings(self, port):
        return {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}

    def create(self, bucket):
        self.client.create_bucket(Bucket=bucket)

    def keys(self, bucket):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def read(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()


class GCS:
    uri = "gs://{}"

    @staticmethod
    def start(folder):
        program = INSTALLED / "gcs/bin/gcp-storage-emulator"
        return _running(program, "start -H 127.0.0.1 --port {port} --in-memory -q", folder)

    def __init__(self, port):
        self.port = port

    def settings(self, port):
        # With this variable the client sends no credentials, and looks for none.
        return {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}

    def _ask(self, path, data=None):
        url = f"http://127.0.0.1:{self.port}/storage/v1/b{path}"
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"} if data else {})
        with urllib.request.urlopen(request) as response:
            return response.read()

    def create(self, bucket):
        self._ask("", json.dumps({"name": bucket}).encode())

    def keys(self, bucket):
        return [item["name"] for item in json.loads(self._ask(f"/{bucket}/o")).get("items", [])]

    def read(self, bucket, key):
        return self._ask(f"/{bucket}/o/{urllib.parse.quote(key, safe='')}?alt=media")


class Azure:
    uri = "az://testaccount/{}"
    KEY = base64.b64encode(b"a key for tests").decode()

    @classmethod
    def start(cls, folder):
        return _running(
            INSTALLED / "node_modules/.bin/azurite-blob",
            "--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --disableTelemetry "
            "--skipApiVersionCheck --silent",
            folder,
            AZURITE_ACCOUNTS=f"testaccount:{cls.KEY}",
        )

    def __init__(self, port):
        from azure.storage.blob import BlobServiceClient

        self.port = port
        self.client = BlobServiceClient.from_connection_string(*self.settings(port).values())

    def settings(self, port):
        return {
            "AZURE_STORAGE_CONNECTION_STRING": f"AccountName=testaccount;AccountKey={self.KEY};"
            f"BlobEndpoint=http://127.0.0.1:{port}/testaccount"
        }

    def create(self, bucket):
        self.client.create_container(bucket)

    def keys(self, bucket):
        return list(self.client.get_container_client(bucket).list_blob_names())

    def read(self, bucket, key):
        return self.client.get_blob_client(bucket, key).download_blob().readall()


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Proxy(ThreadingHTTPServer):
    """`answer(request)` may give a status, or (status, body, *headers), in place of the emulator's."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.port = upstream, self.server_address[1]
        self.seen, self.passed = [], []
        self.answer = None
        self.flowing = threading.Event()
        """While it is clear, requests hang, and are then dropped."""
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def fail(self, status):
        self.answer = lambda request: status

    def handle_error(self, request, address):
        """Tests kill their clients."""

    def stop(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        proxy, length = self.server, int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, dict(self.headers), self.rfile.read(length))
        proxy.seen.append(request)
        if len(request.body) < length or not proxy.flowing.is_set():
            proxy.flowing.wait()
            self.close_connection = True
            return
        if answer := proxy.answer and proxy.answer(request):
            status, body, *headers = answer if isinstance(answer, tuple) else (answer, b"")
        else:
            status, headers, body = self._forward(request)
            proxy.passed.append(request)
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _forward(self, request):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        try:
            headers = {name: value for name, value in request.headers.items() if name != "Expect"}
            upstream.request(request.method, request.path, request.body, headers)
            response = upstream.getresponse()
            return response.status, response.getheaders(), response.read()
        finally:
            upstream.close()


class Bucket:
    """A new bucket behind a proxy of its own."""

    def __init__(self, emulator):
        self.emulator, self.name = emulator, f"bucket-{os.urandom(6).hex()}"
        emulator.create(self.name)
        self.proxy = Proxy(emulator.port)
        self.uri = f"{emulator.uri.format(self.name)}/team/prod"
        self.settings = {**emulator.settings(self.proxy.port), "EVALSHIFT_CAPTURE_STORE": self.uri}

    def tree(self):
        """Each capture's and toolset's content, by its path under the prefix."""
        keys = self.emulator.keys(self.name)
        assert all(key.startswith("team/prod/") for key in keys)
        return {
            key.removeprefix("team/prod/"): self.emulator.read(self.name, key)
            for key in keys
            if not key.endswith(".counts")
        }

    def questions(self):
        return questions(data for path, data in self.tree().items() if path.startswith("captures/"))

    def capture_uploads(self):
        return [request for request in self.proxy.passed if b'"capture_id"' in request.body]


def questions(captures):
    """What each capture's run was asked, sorted."""
    return sorted(json.loads(data)["trace"]["events"][0]["input"] for data in captures)


def backlog(uri):
    """The store's first spool folder, and the captures and bytes that wait in any."""
    folders = spool.folders_for(uri)
    entries = {path: size for folder in folders for path, size in folder.entries().items()}
    sizes = [entries[path] for path in spool.captures_among(entries)]
    return folders[0].path, len(sizes), sum(sizes)
