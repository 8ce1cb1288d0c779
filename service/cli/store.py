"""`dpl gc`, which frees the stages that no job needs."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from service.cli.options import AsJson
from service.cli.terminal import Document, print_json, print_table, say

if TYPE_CHECKING:
    from dpl_core.store.garbage import Garbage

SHOWN = ("stages", "checkpoints", "features")  # The rest are empty files and small records.


def gc(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove it without asking.")] = False,
    finished: Annotated[
        bool, typer.Option("--finished", help="Also the stages of finished jobs, whose outputs stay.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what no kept job needs in the stage store, and free it."""
    from dpl_core.store.files import size_of
    from dpl_core.store.garbage import find_garbage, remove_garbage
    from service.settings import load_settings

    store = load_settings().store
    garbage = find_garbage(store, finished_too=finished)
    sizes = {path: size_of(path) for part in SHOWN for path in garbage[part]}

    def summary(found: "Garbage") -> Document:
        parts = {
            part: {"count": len(found[part]), "bytes": sum(map(sizes.__getitem__, found[part]))}
            for part in SHOWN
        }
        return {"bytes": sum(part["bytes"] for part in parts.values()), **parts}

    document = summary(garbage)
    if not as_json:
        _show(document, str(store.root))
    asking = not (yes or as_json) and bool(sizes) and sys.stdin.isatty()
    if removing := yes or (asking and typer.confirm("Remove it?")):
        document = summary(remove_garbage(store, garbage, finished_too=finished))
    if as_json:
        print_json({"removed": removing, **document})
    elif sizes:
        say(f"Freed {decimal(document['bytes'])}." if removing else "Nothing was removed; --yes removes it.")


def _show(document: Document, root: str) -> None:
    if not any(document[part]["count"] for part in SHOWN):
        return say(f"Nothing to free in {root}. Jobs keep their stages until deleted; see --finished.")
    say(f"No kept job needs this in {root}:")
    rows = ([part, document[part]["count"], decimal(document[part]["bytes"])] for part in SHOWN)
    return print_table(["", "Count", "Size"], rows)
