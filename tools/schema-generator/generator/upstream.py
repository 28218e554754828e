"""A throwaway etcd and kube-apiserver, on loopback."""

import json
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .server import ClientError, Etcd, Server

PATIENCE_SECONDS = 180
# The server will not advertise loopback. It only records this address, which is reserved for documentation.
ADVERTISED_ADDRESS = "192.0.2.10"


@contextmanager
def running() -> Iterator[tuple[Server, Etcd]]:
    """Starts both from the programs on PATH, and removes them and their data afterwards."""
    with ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="schema-generator-")))
        client_port, peer_port, api_port = _free_ports(3)
        etcd, token = Etcd(f"http://127.0.0.1:{client_port}"), secrets.token_hex()
        commands = [_etcd(folder, etcd.url, f"http://127.0.0.1:{peer_port}"), _apiserver(folder, etcd, api_port, token)]
        processes = {}
        for command in commands:
            log = folder / f"{command[0]}.log"
            with log.open("wb") as output:
                processes[log] = undo.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
            undo.callback(processes[log].kill)
        server = Server(_kubeconfig(folder, api_port, token))
        _wait_until_ready(server, processes)
        yield server, etcd


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _etcd(folder: Path, client_url: str, peer_url: str) -> list[str]:
    flags = {
        "data-dir": folder / "etcd",
        "listen-client-urls": client_url,
        "advertise-client-urls": client_url,
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": f"default={peer_url}",
    }
    return _command("etcd", flags)


def _apiserver(folder: Path, etcd: Etcd, port: int, token: str) -> list[str]:
    key, tokens = folder / "service-accounts.key", folder / "tokens.csv"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    tokens.write_text(f"{token},admin,admin,system:masters\n")
    flags = {
        "etcd-servers": etcd.url,
        "etcd-compaction-interval": "5s",  # compaction writes a key, which the table lists
        "bind-address": "127.0.0.1",
        "secure-port": port,
        "advertise-address": ADVERTISED_ADDRESS,
        "cert-dir": folder,
        "token-auth-file": tokens,
        "authorization-mode": "RBAC",
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.96.0.0/16",
    }
    return _command("kube-apiserver", flags)


def _command(program: str, flags: dict[str, object]) -> list[str]:
    return [program, *(f"--{name}={value}" for name, value in flags.items())]


def _kubeconfig(folder: Path, port: int, token: str) -> Path:
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "upstream",
        "clusters": [{"name": "upstream", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "upstream", "context": {"cluster": "upstream", "user": "admin"}}],
    }
    path = folder / "kubeconfig"
    path.write_text(json.dumps(config))
    return path


def _wait_until_ready(server: Server, processes: dict[Path, subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        for log, process in processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{log.stem} exited:\n{log.read_text(errors='replace')[-2000:]}")
        try:
            server.text("/readyz")
            server.text("/api/v1/namespaces/default")
        except ClientError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
        else:
            return
