"""One worker of a service that gives each conversation a sandbox. Start as many as you like.

    export SANDPLUG_SANDBOX="kubernetes?namespace=agents"  # or docker, or a cloud
    python fleet_service.py --port 8001 --store /shared/sessions
    curl -d 'echo hello >>notes; cat notes' localhost:8001/ada
    curl -X DELETE localhost:8001/ada

It has no authentication, so it listens on loopback only.
"""

import argparse
import json
import logging
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandplug import (
    FolderStore,
    QuotaExceededError,
    SandboxBusyError,
    SandboxError,
    SandboxGoneError,
    Sessions,
)

STATUSES = {SandboxBusyError: 409, SandboxGoneError: 410, QuotaExceededError: 429}

parser = argparse.ArgumentParser()
parser.add_argument("--store", required=True, help="a folder that all workers see")
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--max-sandboxes", type=int, default=50)
parser.add_argument("--wait", type=float, default=60, help="seconds that a request may queue")
arguments = parser.parse_args()

sessions = Sessions(
    namespace="fleet-example",
    store=FolderStore(arguments.store),
    max_sandboxes=arguments.max_sandboxes,
    labels={"service": "fleet-example"},
    ttl="30m",
)


class Turns(BaseHTTPRequestHandler):
    """The path names the conversation."""

    def do_POST(self):
        command = self.rfile.read(int(self.headers["Content-Length"])).decode(errors="replace")
        try:
            with sessions.lease(self.path, wait=arguments.wait) as sb:
                result = sb.execute(command, timeout=120)
        except SandboxError as error:
            self.answer(STATUSES.get(type(error), 502), error=str(error))
        else:
            self.answer(200, output=result.output, exit_code=result.exit_code, new=sb.is_new)

    def do_DELETE(self):
        sessions.end(self.path)
        self.answer(200)

    def answer(self, status, **body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


logging.basicConfig(level=logging.INFO)
with ThreadingHTTPServer(("127.0.0.1", arguments.port), Turns) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
