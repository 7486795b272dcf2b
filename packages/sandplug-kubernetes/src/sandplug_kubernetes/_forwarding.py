"""Listens on a loopback port of ours for a port of a pod.

A listener belongs to the process and not to a handle, so that an endpoint outlasts a lease. It
closes when the pod has ended.
"""

from __future__ import annotations

import contextlib
import logging
import socket
import threading

from sandplug import SandboxError
from sandplug.provider import PerProcess

from ._api import Api
from ._streams import PortStream
from ._watching import PodWatch

logger = logging.getLogger("sandplug.kubernetes")

_listeners = PerProcess(dict[tuple[str, int], socket.socket])
_lock = PerProcess(threading.Lock)


def local_port(api: Api, pod: str, port: int) -> int:
    with _lock.get():
        listeners = _listeners.get()
        if (pod, port) not in listeners:
            listeners[pod, port] = socket.create_server(("127.0.0.1", 0))
            threading.Thread(
                target=_listen, args=(api, pod, port), name="sandplug-forward", daemon=True
            ).start()
        return int(listeners[pod, port].getsockname()[1])


def _listen(api: Api, pod: str, port: int) -> None:
    listener = _listeners.get()[pod, port]
    listener.settimeout(1)
    with listener, contextlib.closing(PodWatch(api, pod)) as watch:
        while not watch.has_ended:
            with contextlib.suppress(TimeoutError, ConnectionError):
                arguments = (listener.accept()[0], api, pod, port)
                threading.Thread(target=_serve, args=arguments, daemon=True).start()
        with _lock.get():
            del _listeners.get()[pod, port]


def _serve(client: socket.socket, api: Api, pod: str, port: int) -> None:
    try:
        with client, contextlib.closing(PortStream(api, pod, port)) as stream:
            threading.Thread(target=_send_requests, args=(client, stream), daemon=True).start()
            try:
                while data := stream.read(None):
                    client.sendall(data)
            finally:
                client.shutdown(socket.SHUT_RDWR)
    except (SandboxError, OSError) as error:
        logger.info("A connection to port %d of %s failed: %s", port, pod, error)


def _send_requests(client: socket.socket, stream: PortStream) -> None:
    """The protocol cannot close one direction alone, so the client's end ends both."""
    with contextlib.suppress(OSError), contextlib.closing(stream):
        while data := client.recv(2**16):
            stream.write(data)
