"""A stand-in for the Hub's dataset API, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

COMMIT = "0123456789abcdef0123456789abcdef01234567"


@contextmanager
def serving(folder, repo, token=None):
    """Serve `folder` as the dataset `repo`. Yields its address, and the list of (revision, file) fetched."""
    files = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = unquote(urlsplit(self.path).path)
            file = re.fullmatch(f"/datasets/{repo}/resolve/([^/]+)/(.+)", path)
            if token and self.headers.get("Authorization") != f"Bearer {token}":
                return self.reply(401, b"")
            if re.fullmatch(f"/api/datasets/{repo}(/revision/(main|v1|{COMMIT}))?", path):
                siblings = [{"rfilename": name} for name in files]
                return self.reply(200, json.dumps({"id": repo, "sha": COMMIT, "siblings": siblings}).encode())
            if not file or file[2] not in files:
                return self.reply(404, b"")
            if self.command == "GET":
                fetched.append((file[1], file[2]))
            return self.reply(200, files[file[2]].read_bytes())

        do_GET = do_HEAD

        def reply(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", fetched
        finally:
            server.shutdown()
