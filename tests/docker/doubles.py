"""Servers that stand beside the real engine: a proxy in front of it, and a registry behind it."""

import base64
import contextlib
import gzip
import hashlib
import json
import platform
import re
import select
import socket
import socketserver
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def fetch(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60).read()


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Proxy(socketserver.ThreadingTCPServer):
    """Passes connections on to the engine, and notes each request with its ids starred out.
    The version in its path goes into `versions`.

    The engine carries out the next request that matches `lose`, but its reply is dropped.
    `rewrite` maps bytes in replies to others of the same length.
    """

    daemon_threads = True

    def __init__(self, engine, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.engine, self.tls = engine, tls
        self.host = f"tcp://127.0.0.1:{self.server_address[1]}"
        self.requests, self.lose, self.rewrite = [], None, {}
        self.versions = set()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self.tls:
                client = stack.enter_context(
                    self.tls.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
                )
                client.do_handshake()
            upstream = stack.enter_context(socket.socket(socket.AF_UNIX))
            upstream.connect(self.engine.socket)
            first = client.recv(65536)
            upstream.sendall(first)
            line = re.match(rb"[^?\r]*?(?=\?| HTTP)", first)[0].decode()
            self.versions.update(re.findall(r"/v([\d.]+)/", line))
            self.requests.append(re.sub(r"[0-9a-f]{12,}", "*", re.sub(r"/v[\d.]+/", "/", line)))
            lost = self.lose == self.requests[-1]
            if lost:
                self.lose = None
            self._pass_on(client, upstream, lost)

    def _pass_on(self, client, upstream, lost):
        while True:
            ready = select.select([client, upstream], [], [])[0][0]
            if not (data := ready.recv(65536)):
                return
            if ready is client:
                upstream.sendall(data)
            elif lost and not data.startswith(b"HTTP/1.1 101"):
                return
            else:
                for old, new in self.rewrite.items():
                    data = data.replace(old, new)
                client.sendall(data)


class Registry(ThreadingHTTPServer):
    """Serves one image under any name. While `is_private`, it asks for `LOGIN`."""

    HOST = "127.0.0.1:5000"
    LOGIN = base64.b64encode(b"agent:pass:word").decode()
    _MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"

    def __init__(self, layer):
        super().__init__(("127.0.0.1", 5000), _RegistryHandler)
        self.requests, self.blobs, self.is_private = [], {}, False
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": ["ORIGIN=registry"]},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": self._MANIFEST,
            "config": self._add("container.image.v1+json", json.dumps(config).encode()),
            "layers": [self._add("image.rootfs.diff.tar.gzip", gzip.compress(layer, 1))],
        }
        self.manifest = json.dumps(manifest).encode()
        self.digest = _digest(self.manifest)

    def _add(self, kind, data):
        self.blobs[_digest(data)] = data
        kind = f"application/vnd.docker.{kind}"
        return {"mediaType": kind, "size": len(data), "digest": _digest(data)}

    def answer(self, path, authorization):
        self.requests.append(path)
        name = path.rpartition("/")[2]
        if self.is_private and authorization != f"Basic {self.LOGIN}":
            return 401, _error("UNAUTHORIZED", "authentication required"), "application/json"
        if "/manifests/" in path and name in ("latest", "1", self.digest):
            return 200, self.manifest, self._MANIFEST
        if name in self.blobs or path == "/v2/":
            return 200, self.blobs.get(name, b""), "application/octet-stream"
        return 404, _error("MANIFEST_UNKNOWN", "manifest unknown"), "application/json"


class _RegistryHandler(BaseHTTPRequestHandler):
    def handle(self):
        if self.connection.recv(1, socket.MSG_PEEK) != b"\x16":  # The engine tries TLS first.
            super().handle()

    def do_GET(self):
        status, body, kind = self.server.answer(self.path, self.headers["Authorization"])
        self.send_response(status)
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="tests"')
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _error(code, message):
    return json.dumps({"errors": [{"code": code, "message": message}]}).encode()
