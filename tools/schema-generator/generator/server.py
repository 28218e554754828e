"""A running API server and its etcd, each reached through its own command-line client."""

import base64
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Object = dict[str, Any]


def api_root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


class ClientError(RuntimeError):
    """kubectl or etcdctl failed."""


@dataclass(frozen=True)
class Server:
    kubeconfig: Path

    def text(self, path: str) -> str:
        return _run(["kubectl", f"--kubeconfig={self.kubeconfig}", "get", f"--raw={path}"])

    def get(self, path: str) -> Object:
        return _parse(self.text(path))

    def create(self, path: str, body: Object) -> Object:
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", "create", f"--raw={path}", "--filename=-"]
        return _parse(_run(command, json.dumps(body)))

    def openapi_schemas(self) -> dict[str, Object]:
        schemas: dict[str, Object] = {}
        for document in self.get("/openapi/v3")["paths"].values():
            schemas |= self.get(document["serverRelativeURL"]).get("components", {}).get("schemas", {})
        return schemas


@dataclass(frozen=True)
class Entry:
    value: bytes
    leased: bool


@dataclass(frozen=True)
class Etcd:
    url: str

    def entries(self) -> dict[str, Entry]:
        reply = _parse(_run(["etcdctl", f"--endpoints={self.url}", "get", "", "--from-key", "--write-out=json"]))
        return {
            base64.b64decode(pair["key"]).decode(): Entry(base64.b64decode(pair.get("value", "")), "lease" in pair)
            for pair in reply["kvs"]
        }


def _run(command: list[str], stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, text=True, capture_output=True, check=False)
    if done.returncode:
        raise ClientError(f"{' '.join(command)} failed: {done.stderr.strip()}")
    return done.stdout


def _parse(text: str) -> Object:
    reply: Object = json.loads(text)
    return reply
