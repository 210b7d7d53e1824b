"""Checks that each node can run in the worker that it names, and that the workers can reach each other."""

from collections.abc import Mapping
from typing import Any

from talkwire.errors import TalkwireError
from talkwire.graph.config import MAIN, WorkerConfig
from talkwire.graph.wiring import NodeSpec
from talkwire.node import InCaller
from talkwire.protocol.keys import check_public_key, is_loopback
from talkwire.tables import convert


def checked_workers(tables: Mapping[str, Any], nodes: Mapping[str, NodeSpec]) -> dict[str, WorkerConfig]:
    declared = {MAIN: {}, **tables}
    workers = {name: convert(table, WorkerConfig, f"[workers.{name}]") for name, table in declared.items()}
    if workers[MAIN].kind != "thread":
        raise TalkwireError(f"[workers.{MAIN}]: it is the caller's own thread; remove `kind`")
    for name, node in nodes.items():
        worker = node.placement.worker
        if worker not in workers:
            raise TalkwireError(f"[nodes.{name}]: no worker '{worker}'; add a [workers.{worker}] table")
        if worker != MAIN and issubclass(node.type, InCaller):
            raise TalkwireError(f"[nodes.{name}]: this type runs in the caller; remove `worker`")
    used = {MAIN, *(node.placement.worker for node in nodes.values())}
    workers = {name: worker for name, worker in workers.items() if name in used}
    _check_addresses(workers)
    return workers


def _check_addresses(workers: Mapping[str, WorkerConfig]) -> None:
    external = any(worker.kind == "external" for worker in workers.values())
    exposed = [name for name, w in workers.items() if w.address and not is_loopback(w.address)]
    for name, worker in workers.items():
        if external and not worker.address:
            raise TalkwireError(
                f'[workers.{name}]: external workers must reach it; add address = "tcp://HOST:PORT"'
            )
        if worker.public_key:
            check_public_key(worker.public_key, f"[workers.{name}]: public_key")
        elif exposed:
            raise TalkwireError(
                f"[workers.{name}]: {exposed[0]} listens beyond loopback, so every worker needs a "
                "public_key; `talkwire keygen` prints that of the machine it runs on"
            )
