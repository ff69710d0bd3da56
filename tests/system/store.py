"""A real MinIO on loopback, behind a relay that counts, delays and spoils requests."""

import contextlib
import json
import os
import socket
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import boto3
import botocore.config

from tests.support import PROJECT, wait_for

MINIO = PROJECT / ".envs/minio/bin/minio"
KEY, SECRET = "test-key", "test-secret-0123"
_METHODS = (b"GET ", b"PUT ", b"HEAD ", b"DELETE ", b"POST ")
_SLOW_DOWN = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Relay:
    """`spoil(request_line)` may answer "throttle" or "drop", and is also the place to wait for a request."""

    def __init__(self, port):
        self.reset()
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        self.connections = 0
        self.requests, self.fetched, self.delay, self.spoil = [], Counter(), 0, lambda line: None

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        self.connections += 1
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._target)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asked = {}
            threading.Thread(target=self._answer, args=(server, client, asked), daemon=True).start()
            try:
                while data := client.recv(2**20):
                    if data.startswith(_METHODS) and b" HTTP/1.1\r\n" in data[:4096]:
                        self.requests.append(line := data.partition(b" HTTP/1.1")[0].decode())
                        asked.update(line=line, fault=self.spoil(line))
                        time.sleep(self.delay)
                        if asked["fault"] == "throttle":
                            client.sendall(_SLOW_DOWN)
                            return
                    server.sendall(data)
            finally:
                server.shutdown(socket.SHUT_RDWR)

    def _answer(self, server, client, asked):
        with contextlib.suppress(OSError):
            while data := server.recv(2**20):
                self.fetched[asked.get("line", "").partition("?")[0]] += len(data)
                if asked.get("fault") == "drop":
                    client.sendall(data[: len(data) // 2])
                    break
                client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.close()


class Store:
    def __init__(self, folder):
        assert MINIO.is_file(), "MinIO is not installed. Run: make system-test"
        self.folder, self._port = Path(folder), _free_port()
        self.relay = Relay(self._port)
        self.s3 = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self._port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=botocore.config.Config(proxies={}),
        )
        self.start()
        self.s3.create_bucket(Bucket="data")
        endpoint = f"http://127.0.0.1:{self.relay.port}"
        profile = {
            "storage_provider": {
                "type": "s3",
                "options": {"base_path": "data", "endpoint_url": endpoint, "region_name": "us-east-1"},
            },
            "credentials_provider": {
                "type": "S3Credentials",
                "options": {"access_key": KEY, "secret_key": SECRET},
            },
        }
        (self.folder / "msc.json").write_text(json.dumps({"profiles": {"lab": profile}}))
        # With these the client looks nowhere else, neither for a server nor for credentials.
        self.env = {
            "MSC_CONFIG": str(self.folder / "msc.json"),
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def start(self):
        settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
        self.process = subprocess.Popen(
            [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{self._port}", self.folder / "objects"],
            env={"HOME": str(self.folder)} | {f"MINIO_{name}": value for name, value in settings.items()},
            stdout=subprocess.DEVNULL,
        )

        def is_up():
            with contextlib.suppress(Exception):
                socket.create_connection(("127.0.0.1", self._port)).close()
                return self.s3.list_buckets()

        wait_for(is_up)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.stop()
        self.relay.close()

    def put(self, folder, prefix, bucket="data"):
        for path in (path for path in Path(folder).rglob("*") if path.is_file()):
            self.s3.upload_file(str(path), bucket, f"{prefix}/{path.relative_to(folder)}")

    def keys(self, prefix):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket="data", Prefix=f"{prefix}/")
        return [each["Key"].removeprefix(f"{prefix}/") for page in pages for each in page.get("Contents", [])]

    def get(self, prefix, folder):
        for key in self.keys(prefix):
            (path := Path(folder, key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.s3.get_object(Bucket="data", Key=f"{prefix}/{key}")["Body"].read())
        return Path(folder)
