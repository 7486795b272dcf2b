"""Stands in for a browser, inside a sandbox. Its DevTools answer only `Browser.getVersion`."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DEVTOOLS_PATH = "devtools/browser/emulated"
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
TEXT_FRAME = 0x81


class Finder(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != "/cdp_ws_endpoint":
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"endpoint": DEVTOOLS_PATH}).encode())


class DevTools(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.close_connection = True
        if self.path != f"/{DEVTOOLS_PATH}" or "Sec-WebSocket-Key" not in self.headers:
            self.send_error(404)
            return
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        self.end_headers()
        while message := self.receive():
            call = json.loads(message)
            answer = {"id": call["id"], "error": {"code": -32601, "message": "Not emulated"}}
            if call["method"] == "Browser.getVersion":
                answer = {"id": call["id"], "result": {"product": "sandplug emulator"}}
            text = json.dumps(answer).encode()
            self.wfile.write(bytes([TEXT_FRAME, len(text)]) + text)
        self.wfile.write(b"\x88\x02\x03\xe8")  # A normal close.

    def receive(self) -> bytes:
        head = self.rfile.read(2)
        if len(head) < 2 or head[0] != TEXT_FRAME:
            return b""
        length = head[1] & 127
        if length >= 126:
            length = int.from_bytes(self.rfile.read(2 if length == 126 else 8), "big")
        mask = self.rfile.read(4)
        return bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(length)))


if __name__ == "__main__":
    devtools = ThreadingHTTPServer(("127.0.0.1", 9222), DevTools)
    threading.Thread(target=devtools.serve_forever).start()
    ThreadingHTTPServer(("127.0.0.1", 8080), Finder).serve_forever()
