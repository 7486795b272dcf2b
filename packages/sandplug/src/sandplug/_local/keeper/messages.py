"""Messages on the sandbox's two sockets: a length, then fields that end in NUL.

A kept sandbox may be attached to by a later release, so this is a stored format.
"""

import array
import socket

_MOST_DESCRIPTORS = 3
_RECEIVE_FLAGS = getattr(socket, "MSG_CMSG_CLOEXEC", 0)


def send(peer: socket.socket, fields: list[bytes], descriptors: list[int] | None = None) -> None:
    body = b"\0".join([*fields, b""])
    message = len(body).to_bytes(4, "big") + body
    if descriptors:
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))
        message = message[peer.sendmsg([message], [rights]) :]
    if message:
        peer.sendall(message)


def receive(peer: socket.socket) -> tuple[list[bytes], list[int]]:
    """The fields and descriptors of the next message. Raises `EOFError` if the peer has left."""
    try:
        header, extras, _, _ = peer.recvmsg(
            4, socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS), _RECEIVE_FLAGS
        )
        size, body = int.from_bytes(header, "big"), b""
        while len(body) < size and (chunk := peer.recv(size - len(body))):
            body += chunk
    except ConnectionError:
        raise EOFError from None
    if len(header) < 4 or len(body) < size:
        raise EOFError
    return body.split(b"\0")[:-1], [each for extra in extras for each in array.array("i", extra[2])]
