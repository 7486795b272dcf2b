"""The web site of the tests' private network. A path's first part names its route."""

import base64
import contextlib
import gzip
import hashlib
import json
import os
import socket
import subprocess
import threading
import zlib
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import quote, unquote

from websockets.frames import Frame, Opcode

TOKEN = "tok_7Qx/k3+ZmW9vB2nL5pR8sT1u"
released = threading.Semaphore(0)


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        address = self.connection.getsockname()[0]
        self.server.world.seen.append(
            SimpleNamespace(
                address=address, path=self.path, headers=self.headers, peer=self.client_address
            )
        )
        _, route, self.rest = f"{self.path}/".split("/", 2)
        self.rest = self.rest.removesuffix("/")
        getattr(self, f"route_{route or 'hello'}")()

    do_POST = do_PUT = do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, reason=None, **headers):
        self.send_response(status, reason)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def reply_in_chunks(self, chunks, trailer=b"", **headers):
        self.send_response(200)
        for name, value in {"Transfer_Encoding": "chunked", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n%b\r\n" % trailer)

    def body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def route_hello(self):
        self.reply(b"hello")

    def route_redirect(self):
        self.reply(b"", 302, Location=unquote(self.rest))

    def route_digest(self):
        self.reply(hashlib.sha256(self.body()).hexdigest().encode())

    def route_full(self):
        self.reply(b"no room", 413, Connection="close")

    def route_zeros(self):
        self.reply(b"", Content_Length=int(self.rest) * 2**20)
        for _ in range(int(self.rest)):
            self.wfile.write(bytes(2**20))

    def route_cut(self):
        self.reply(b"half", Content_Length=8)
        self.close_connection = True

    def route_unframed(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nto the end " + TOKEN.encode())
        self.close_connection = True

    def route_events(self):
        def events():
            yield b"data: first\n\n"
            released.acquire(timeout=120)
            yield b"data: second\n\n"

        self.reply_in_chunks(events(), Content_Type="text/event-stream")

    def route_files(self):
        path = self.server.world.folder / "files" / self.rest
        if path.is_dir():
            links = "".join(f'<a href="{name}">{name}</a>' for name in os.listdir(path))
            self.reply(links.encode(), Content_Type="text/html")
        elif path.exists():
            self.reply(path.read_bytes())
        else:
            self.reply(b"", 404)

    def route_git(self):
        login = base64.b64encode(f"agent:{TOKEN}".encode()).decode()
        body = self.body()
        if self.headers["Authorization"] != f"Basic {login}":
            self.reply(b"", 401, WWW_Authenticate='Basic realm="tests"')
            return
        path, _, query = self.rest.partition("?")
        env = {
            "GIT_PROJECT_ROOT": self.server.world.folder / "files",
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "PATH": os.environ["PATH"],
            "PATH_INFO": f"/{path}",
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        said = subprocess.check_output(["git", "http-backend"], env=env, input=body)
        head, _, content = said.partition(b"\r\n\r\n")
        self.reply(content, Content_Type=head.decode().rpartition("Content-Type: ")[2])

    def route_echo(self):
        """Repeats the request's `Authorization` header, in the way that the path names."""
        value = self.headers["Authorization"] or f"Bearer {TOKEN}"
        text = f"<{value}>".encode()
        if self.rest == "head":
            self.reply(b"<>", reason=value, X_Echo=value)
        elif self.rest == "chunks":
            self.reply_in_chunks([bytes([byte]) for byte in text], b"X-Echo: %b\r\n" % text)
        elif self.rest == "gzip":
            two_members = gzip.compress(text[:15]) + gzip.compress(text[15:])
            self.reply_in_chunks([bytes([byte]) for byte in two_members], Content_Encoding="gzip")
        elif self.rest == "deflate":
            self.reply(zlib.compress(text), Content_Encoding="deflate")
        elif self.rest == "br":
            self.reply(text, Content_Encoding="br")
        elif self.rest == "malformed":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % text)
        else:
            forms = [value, json.dumps(value).replace("/", "\\/"), quote(value, "")]
            self.reply(" ".join(forms).encode())

    def route_socket(self):
        """A WebSocket that sends the `Authorization` header in two frames, and then echoes."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        value = self.headers["Authorization"].encode()
        for frame in (Frame(Opcode.TEXT, value[:15], False), Frame(Opcode.CONT, value[15:])):
            self.wfile.write(frame.serialize(mask=False))
        self.close_connection = True
        while head := self.rfile.read(6):
            data = bytes(b ^ head[2 + i % 4] for i, b in enumerate(self.rfile.read(head[1] & 0x7F)))
            self.wfile.write(Frame(Opcode(head[0] & 0xF), data).serialize(mask=False))
            if head[0] & 0xF == Opcode.CLOSE:
                return


class Greeter:
    """Speaks first, as a database does, and answers once the client has finished sending."""

    def __init__(self, connection, *_):
        connection.sendall(b"ready\n")
        connection.sendall(connection.makefile("rb").read().upper())


class Proxy(BaseHTTPRequestHandler):
    """A company's proxy. It alone knows `remote.test`, and notes what it is asked."""

    protocol_version = "HTTP/1.1"
    log_message = Site.log_message

    def do_GET(self):
        self.server.world.asked_of_proxy.append((self.path, self.headers["Proxy-Authorization"]))
        Site.reply(self, b"from the proxy")

    def do_CONNECT(self):
        self.server.world.asked_of_proxy.append((self.path, self.headers["Proxy-Authorization"]))
        host, port = self.path.split(":")
        if host == "other.test":
            Site.reply(self, b"", 403)
            return

        def copy(source, target):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(port))) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=[self.connection, server], daemon=True).start()
            copy(server, self.connection)
