"""Writes the nodes' reference in docs/nodes.md from their classes. Run `make docs`."""

import ast
import inspect
import itertools
import json
import textwrap
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

PAGE = Path(__file__).resolve().parents[1] / "docs" / "nodes.md"
_PREFACE = """# Node reference

Each heading is a `type` for a [config](configs.md). `make docs` writes this page from the source.
"""


def _field_docs(settings: type) -> dict[str, str]:
    """The string that stands under each field, in this class and its bases."""
    docs = {}
    for base in reversed(settings.__mro__):
        if base.__module__.startswith("talkwire"):
            body: Any = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for field, below in itertools.pairwise(body.body):
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                    docs[ast.unparse(field.target)] = " ".join(ast.literal_eval(below.value).split())
    return docs


def _ports(ports: dict[str, Any]) -> str:
    return ", ".join(
        f"`{name}`"
        + (f" ({form.kind})" if form.kind != name else "")
        + (f" at {form.rate} Hz" if form.rate and form.kind != "events" else "")
        for name, form in ports.items()
    )


def _section(name: str, node: Any) -> str:
    ports = [
        f"{label}: {_ports(found)}." for label, found in (("In", node.inputs), ("Out", node.outputs)) if found
    ]
    docs, rows = _field_docs(node.Settings), []
    for field in msgspec.structs.fields(node.Settings):
        default = field.default_factory() if callable(field.default_factory) else field.default
        shown = "required" if field.required else "" if default is None else f"`{json.dumps(default)}`"
        rows.append(f"| `{field.encode_name}` | {shown} | {docs[field.name]} |")
    settings = "\n".join(["| key | default | |", "|---|---|---|", *rows]) if rows else "It has no settings."
    return f"## {name}\n\n{inspect.getdoc(node)}\n\n{' '.join(ports)}\n\n{settings}\n"


def reference() -> str:
    entries = metadata.distribution("talkwire").entry_points.select(group="talkwire.nodes")
    return "\n".join([_PREFACE, *(_section(entry.name, entry.load()) for entry in sorted(entries, key=str))])


if __name__ == "__main__":
    PAGE.write_text(reference())
