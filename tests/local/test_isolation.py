import contextlib
import os
import socket
import ssl
import subprocess
import threading
from pathlib import Path

from tests.support.backends import make_busybox_root, tool

CONNECT = "python3 -c 'import socket; socket.create_connection((\"localhost\", {}), 20)'"


def outputs(results):
    return [result.output.strip() for result in results]


def test_the_host_is_out_of_sight(inside, own_folder):
    (own_folder / "secret").write_text("secret")
    paths = f"{own_folder} {Path.home()} {Path.cwd()} /etc/shadow /etc/ssl/private /run /sys"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        files, homes, variables, processes, network = inside(
            f"for path in {paths}; do [ -e $path ] && echo $path; done",
            "ls /home",
            "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' ' '",
            "cat /proc/[0-9]*/comm",
            CONNECT.format(listener.getsockname()[1]),
        )
    assert (files.output, homes.output) == ("", "sandbox\n")
    assert "HOME=/home/sandbox" in variables.output
    assert "hunter2" not in variables.output
    assert set(processes.output.split()) <= {"sh", "bash", "cat"}
    assert "ConnectionRefusedError" in network.output


def test_a_command_has_no_privilege_and_cannot_gain_any(inside):
    identity, status, descriptors, *attempts = inside(
        "id -un; hostname; cat /proc/self/uid_map",
        "grep -E '^(Cap|NoNewPrivs)' /proc/self/status",
        "ls /proc/$$/fd; true",
        "unshare --user true",
        "touch /usr/new || touch /new || touch /etc/new || touch /dev/new || echo >>/etc/passwd",
        "mount -o remount,rw /usr",
        "test -w /proc/sys/kernel/core_pattern",
        "find /dev -type b | grep .",
    )
    assert identity.output.split()[:3] == ["sandbox", "sandbox", "1000"]
    assert [int(value, 16) for value in status.output.split()[1::2]] == [0, 0, 0, 0, 0, 1]
    assert descriptors.output.split() == ["0", "1", "2"]
    assert [attempt.output for attempt in attempts if attempt.exit_code in (0, 127)] == []


def test_files_processes_and_loopback_last_between_calls(inside):
    results = inside(
        "pwd; touch a ~/b /tmp/c /var/tmp/d /dev/shm/e; python3 -m http.server 8123 &",
        "ls a ~/b /tmp/c /var/tmp/d /dev/shm/e | wc -l",
        f"until {CONNECT.format(8123)} 2>/dev/null; do sleep 0.1; done; echo up",
        "echo a | awk '{print}' >/dev/stderr; python3 -c 'import os; os.openpty()'",
        "(sleep 0.01 &); sleep 0.5; grep -l 'State:.Z' /proc/[0-9]*/status",
    )
    assert outputs(results) == ["/workspace", "5", "up", "a", ""]


def test_host_folders_are_read_only_unless_asked(inside, own_folder, user):
    for name in ("ro", "rw"):
        (own_folder / name).mkdir(0o700)
        (own_folder / name / "file").write_text(name)
        for path in (own_folder / name, own_folder / name / "file"):
            os.chown(path, user or os.geteuid(), user or os.getegid())
    read, refused, written = inside(
        "cat /data/file",
        "touch /data/new",
        "echo more >>out/file && touch out/new",
        mounts=[f"{own_folder}/ro:/data", f"{own_folder}/rw:/workspace/out:rw"],
    )
    assert (read.output, written.exit_code) == ("ro", 0)
    assert "Read-only file system" in refused.output
    assert (own_folder / "rw/file").read_text() == "rwmore\n"
    assert (own_folder / "rw/new").stat().st_uid == own_folder.stat().st_uid


def test_another_root_file_system_takes_the_place_of_the_hosts(inside, own_folder):
    results = inside(
        "ls /usr || readlink /bin/sh",
        "touch /bin/new || pwd",
        rootfs=make_busybox_root(own_folder / "root"),
        workdir="/app/src",
    )
    assert [output.split()[-1] for output in outputs(results)] == ["busybox", "/app/src"]


def test_the_limits_hold(inside):
    forks = "import os, time\nfor n in range(99):\n print(n, flush=True); os.fork() or os._exit(0)"
    small, large, processes = inside(
        "python3 -c 'bytearray(50 * 2**20)'",
        "python3 -c 'bytearray(200 * 2**20)'",
        f"exec python3 -c '{forks}' 2>/dev/null",
        memory="128m",
        processes=20,
    )
    assert small.exit_code == 0
    # Where the machine gives this user no control group, allocation fails instead.
    assert large.out_of_memory or "MemoryError" in large.output
    assert processes.output.split()[-1] == "19"


def test_with_the_network_on_names_resolve_and_tls_is_verified(inside, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    command = [tool("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def serve():
        for _ in range(2):
            with contextlib.suppress(OSError):
                listener.accept()[0].close()

    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:
        threading.Thread(target=serve, daemon=True).start()
        handshake = (
            "python3 -c 'import socket, ssl; ssl.create_default_context().wrap_socket("
            f'socket.create_connection(("localhost", {listener.getsockname()[1]})), '
            'server_hostname="localhost")\''
        )
        resolver, authorities, unknown, trusted = inside(
            "cat /etc/resolv.conf",
            "python3 -c 'import ssl; print(len(ssl.create_default_context().get_ca_certs()))'",
            handshake,
            f'echo "$CERTIFICATE" >ca; SSL_CERT_FILE=ca {handshake}',
            network="on",
            env={"CERTIFICATE": certificate.read_text()},
        )
    assert resolver.output == Path("/etc/resolv.conf").read_text()
    assert int(authorities.output) > 0
    assert "CERTIFICATE_VERIFY_FAILED" in unknown.output
    assert trusted.exit_code == 0
