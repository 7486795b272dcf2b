"""The system-call filter, as a classic BPF program.

It denies what reaches past the namespaces or has often broken the kernel: io_uring, keyrings,
bpf, perf_event_open, userfaultfd, sockets to a virtual machine's host, and typing into terminals.
"""

import errno
import os
import struct

_LOAD, _JUMP_EQUAL, _JUMP_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x50000
# Offsets in `struct seccomp_data`. An argument's low half comes first on these machines, and the
# kernel ignores the high half of those that are compared here.
_NUMBER, _ARCHITECTURE, _FIRST, _SECOND = 0, 4, 16, 24
_X32, _AF_VSOCK, _TIOCSTI, _TIOCLINUX, _SYS_SOCKET = 0x40000000, 40, 0x5412, 0x541C, 1
_IO_URING = (425, 426, 427)

# For each ABI: its audit number, ioctl, socket, socketcall, the denied calls, the chown calls.
# The denied are add_key, request_key, keyctl, bpf, perf_event_open and userfaultfd.
_Abi = tuple[int, int, int, int | None, tuple[int, ...], tuple[int, ...]]
_GENERIC = (29, 198, None, (217, 218, 219, 280, 241, 282), (54, 55))
_ABIS: dict[str, list[_Abi]] = {
    "x86_64": [
        (0xC000003E, 16, 41, None, (248, 249, 250, 321, 298, 323), (92, 93, 94, 260)),
        (0x40000003, 54, 359, 102, (286, 287, 288, 357, 336, 374), (198, 207, 212, 298)),
    ],
    "aarch64": [
        (0xC00000B7, *_GENERIC),
        (0x40000028, 54, 281, None, (309, 310, 311, 386, 364, 388), (198, 207, 212, 325)),
    ],
    "riscv64": [(0xC00000F3, *_GENERIC)],
}


def is_known() -> bool:
    return os.uname().machine in _ABIS


def program(*, deny: bool, fake_chown: bool) -> bytes:
    """With `fake_chown`, changing an owner succeeds and does nothing. Empty if there is no rule."""
    if not (deny or fake_chown) or not is_known():
        return b""
    code = [_step(_LOAD, _ARCHITECTURE)]
    for abi in _ABIS[os.uname().machine]:
        code += _when(abi[0], _rules(abi, deny, fake_chown))
    return b"".join([*code, _step(_RETURN, _ERRNO | errno.ENOSYS)])


def _rules(abi: _Abi, deny: bool, fake_chown: bool) -> list[bytes]:
    _, ioctl, socket, socketcall, denied, chowns = abi
    code = [_step(_LOAD, _NUMBER)]
    if deny:
        code += [_step(_JUMP_AT_LEAST, _X32, skip=1), _step(_RETURN, _ERRNO | errno.ENOSYS)]
        code += _answer((*denied, *_IO_URING), errno.EPERM)
        code += _when(ioctl, _deny_argument(_SECOND, _TIOCSTI, _TIOCLINUX))
        code += _when(socket, _deny_argument(_FIRST, _AF_VSOCK))
        if socketcall:  # Its arguments are in memory, where a filter cannot see the family.
            code += _when(socketcall, _deny_argument(_FIRST, _SYS_SOCKET))
    if fake_chown:
        code += _answer(chowns, 0)
    return [*code, _step(_RETURN, _ALLOW)]


def _deny_argument(offset: int, *values: int) -> list[bytes]:
    return [_step(_LOAD, offset), *_answer(values, errno.EPERM), _step(_RETURN, _ALLOW)]


def _answer(values: tuple[int, ...], error: int) -> list[bytes]:
    return [step for value in values for step in _when(value, [_step(_RETURN, _ERRNO | error)])]


def _when(value: int, body: list[bytes]) -> list[bytes]:
    return [_step(_JUMP_EQUAL, value, skip=len(body)), *body]


def _step(operation: int, operand: int, *, skip: int = 0) -> bytes:
    """`skip` is how many steps a comparison jumps over when it does not hold."""
    return struct.pack("HBBI", operation, 0, skip, operand)
