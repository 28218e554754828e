"""etcd-keys.txt: creates one object of every stored resource, and sees where and how it lands in etcd."""

import json
import re
import time
from pathlib import Path

from .protobuf import Message
from .records import Fact, Record
from .server import Entry, Etcd, Object, Server, api_root

PROTOBUF_MAGIC = b"k8s\0"
NAMESPACE = "default"
COMPACTION_KEY = "compact_rev_key"
PATIENCE_SECONDS = 30

# The least that upstream accepts, by plural or by `apiVersion plural`. A resource not listed needs only a name.
# The pod is a mirror pod, which needs no service account and so no controller to make one.
SAMPLES: dict[str, Object] = json.loads(Path(__file__).with_name("samples.json").read_text())
# Served once the sample CustomResourceDefinition exists.
CUSTOM_RESOURCE = Record("resource", ["example.com/v1", "widgets"], {"kind": "Widget", "namespaced": True})


def build(server: Server, etcd: Etcd, resources: list[Record]) -> list[Record]:
    stored = [each for each in resources if each.facts.get("storage-hash")] + [CUSTOM_RESOURCE]
    created = [_create(server, resource, f"sample-{index}") for index, resource in enumerate(stored)]
    entries = _entries_after_compaction(etcd)

    table = [_locate(resource, metadata, entries) for resource, metadata in zip(stored, created, strict=True)]
    table[-1].tag = "custom-resource"
    prefixes = tuple(str(record.facts["prefix"]) for record in table)
    for key, entry in sorted(entries.items()):
        if not key.startswith(prefixes):
            table.append(Record("key", [re.sub(r"(?<=/masterleases/).+", "{address}", key)], _storage(entry)))
    return table


def _create(server: Server, resource: Record, name: str) -> Object:
    api_version, plural = resource.words
    sample = SAMPLES.get(f"{api_version} {plural}") or SAMPLES.get(plural, {})
    body = {"apiVersion": api_version, "kind": resource.facts["kind"], "metadata": {"name": name}, **sample}
    scope = f"/namespaces/{NAMESPACE}" if resource.facts["namespaced"] else ""
    metadata: Object = server.create(f"{api_root(api_version)}{scope}/{plural}", body)["metadata"]
    return metadata


def _entries_after_compaction(etcd: Etcd) -> dict[str, Entry]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while COMPACTION_KEY not in (entries := etcd.entries()):
        if time.monotonic() > deadline:
            raise RuntimeError(f"the server did not compact etcd within {PATIENCE_SECONDS} seconds")
        time.sleep(0.5)
    return entries


def _locate(resource: Record, metadata: Object, entries: dict[str, Entry]) -> Record:
    suffix = f"{NAMESPACE}/{metadata['name']}" if resource.facts["namespaced"] else metadata["name"]
    (key,) = (key for key in entries if key.endswith(f"/{suffix}") and metadata["uid"].encode() in entries[key].value)
    return Record("resource", resource.words, {"prefix": key.removesuffix(suffix), **_storage(entries[key])})


def _storage(entry: Entry) -> dict[str, Fact]:
    facts: dict[str, Fact] = {"encoding": "text"}
    if entry.value.startswith(PROTOBUF_MAGIC):
        type_meta = Message(entry.value.removeprefix(PROTOBUF_MAGIC)).message(1)
        facts = {"encoding": "protobuf", "api-version": type_meta.text(1), "kind": type_meta.text(2)}
    elif entry.value.startswith(b"{"):
        stored = json.loads(entry.value)
        facts = {"encoding": "json", "api-version": stored["apiVersion"], "kind": stored["kind"]}
    return {**facts, "leased": entry.leased}
