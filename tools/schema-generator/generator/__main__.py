"""Writes the fact tables of the Kubernetes release whose programs are on PATH (Linux, x86-64)."""

import argparse
import shutil
import sys
from pathlib import Path

from . import descriptors, etcd_table, go_types, records, resource_table, rpc_table, type_table, upstream

PROGRAMS = ("kube-apiserver", "kubelet", "kubectl", "etcd", "etcdctl", "openssl")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m generator", description=__doc__)
    parser.add_argument("out", type=Path, help="the tables go in a folder here, such as kubernetes-1.34")
    out: Path = parser.parse_args().out

    paths = {name: Path(path) for name in PROGRAMS if (path := shutil.which(name))}
    if missing := [name for name in PROGRAMS if name not in paths]:
        sys.exit(f"error: not on PATH: {', '.join(missing)}\n  crates/api/schema/README.md says where to get them.")
    apiserver = paths["kube-apiserver"].read_bytes()
    compiled_in = descriptors.compressed_files(apiserver)
    cri = descriptors.plain_file(paths["kubelet"].read_bytes(), rpc_table.CRI_PACKAGE)

    with upstream.running() as (server, etcd):
        version = server.get("/version")
        types = type_table.build(go_types.structs(apiserver), compiled_in, server.openapi_schemas())
        resources = resource_table.build(server, types)
        tables = {
            "types": types,
            "resources": resources,
            "rpc": rpc_table.build([cri, *compiled_in]),
            "etcd-keys": etcd_table.build(server, etcd, resources),
        }
    folder = out / f"kubernetes-{version['major']}.{version['minor']}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        (folder / f"{name}.txt").write_text(records.render(table, version["gitVersion"]), encoding="utf-8")


if __name__ == "__main__":
    main()
