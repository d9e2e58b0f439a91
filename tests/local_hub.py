"""A stand-in for the Hugging Face Hub on this machine's loopback, whose downloads can be made to fail."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

COMMIT = "0123456789abcdef" * 2 + "01234567"


class _Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._answer(with_content=False)

    def do_GET(self):
        self._answer(with_content=True)

    def log_message(self, *_):
        pass

    def _answer(self, with_content):
        hub = self.server
        if self.path.startswith("/api/models/"):
            return self._describe()
        repo, _, rest = self.path.strip("/").partition("/resolve/")
        name = rest.partition("/")[2]
        fault = hub.faults.get((repo, name))
        if fault == "gated":
            return self._head(403, {"X-Error-Code": "GatedRepo"})
        if repo not in hub.repos:
            return self._head(404, {"X-Error-Code": "RepoNotFound"})
        if not (hub.repos[repo] / name).is_file():
            return self._head(404, {} if hub.is_mirror else {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        if fault == "refused":
            return self._head(503, {})

        content = (hub.repos[repo] / name).read_bytes()
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        half = len(content) // 2
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self._head(206 if start else 200, headers, len(content) - start)
        if with_content:
            hub.downloads.append((repo, name))
            self.wfile.write(content[start:half] if fault == "cut" else content[start:])

    def _describe(self):
        """A repository's commit. It lists no files."""
        repo = "/".join(self.path.partition("?")[0].split("/")[3:5])
        content = json.dumps([] if "/tree/" in self.path else {"id": repo, "sha": COMMIT}).encode()
        self._head(200, {}, len(content))
        self.wfile.write(content)

    def _head(self, status, headers, length=0):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()


@contextmanager
def local_hub(cache):
    """Meanwhile every download asks this server, and goes to `cache`.

    Fill its `repos` with a folder for each id, and its `faults` with "refused", "cut" or "gated" for an id and a
    file's name. `downloads` lists what it has sent. With `is_mirror`, a missing file gets a 404 with no headers.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Files) as hub, pytest.MonkeyPatch.context() as patch:
        hub.repos = {}
        hub.faults = {}
        hub.downloads = []
        hub.is_mirror = False
        address = f"http://127.0.0.1:{hub.server_port}"
        patch.setattr(constants, "ENDPOINT", address)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr("transformers.utils.hub._hf_api", None)  # a client keeps the address that it was made with
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        patch.setattr("time.sleep", lambda _: None)  # between the client's retries
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
