"""Programs that run in a sandbox."""

import textwrap


def curl(sandbox, arguments):
    return sandbox.execute(f"curl -sS --max-time 100 {arguments}", timeout=120)


def python(sandbox, code, *arguments):
    done = sandbox.run(["python3", "-c", textwrap.dedent(code), *map(str, arguments)], timeout=120)
    assert done.exit_code == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def converse(sandbox, host, port, data):
    """Send bytes over a raw socket, and give all that comes back, or the error's name."""
    code = """if 1:
        import socket, sys
        try:
            with socket.create_connection((sys.argv[1], int(sys.argv[2])), 60) as server:
                server.sendall(sys.stdin.buffer.read())
                server.shutdown(socket.SHUT_WR)
                sys.stdout.buffer.write(server.makefile("rb").read())
        except OSError as error:
            print(type(error).__name__, end="")
    """
    return sandbox.run(["python3", "-Sc", code, host, str(port)], stdin=data, timeout=120).stdout


def peak_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
