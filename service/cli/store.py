"""`dpl gc`, which frees the stages and uploads that no job needs."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from dpl_core.disk import exists, is_dir, matching
from service.cli.options import AsJson
from service.cli.terminal import Document, print_json, print_table, say

if TYPE_CHECKING:
    from dpl_core.store.folders import JobFolder
    from dpl_core.store.garbage import Garbage
    from service.settings import Settings

SHOWN = ("stages", "checkpoints", "features", "uploads")  # The rest are empty files and small records.


def gc(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove it without asking.")] = False,
    finished: Annotated[
        bool,
        typer.Option("--finished", help="Also the stages and uploads of finished jobs, whose outputs stay."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what no kept job needs in the stage store and the uploads, and free it."""
    from dpl_core.store.files import size_of
    from dpl_core.store.garbage import find_garbage, remove_garbage
    from service.settings import load_settings
    from service.uploads import Uploads

    settings = load_settings()
    store, uploads = settings.store, Uploads.of(settings.home)
    garbage = find_garbage(store, finished_too=finished)
    garbage["uploads"] = uploads.find_garbage(_kept_jobs(settings, finished))
    # An upload's folder holds only links. Its files are listed apart, unless another upload has them too.
    links = {path for path in garbage["uploads"] if is_dir(path)}
    sizes = {path: size_of(path) for part in SHOWN for path in garbage[part] if path not in links}

    def summary(found: "Garbage") -> Document:
        counted = {part: [sizes[path] for path in found[part] if path in sizes] for part in SHOWN}
        parts = {part: {"count": len(each), "bytes": sum(each)} for part, each in counted.items()}
        return {"bytes": sum(part["bytes"] for part in parts.values()), **parts}

    document = summary(garbage)
    if not as_json:
        _show(document, str(settings.home))
    asking = not (yes or as_json) and bool(sizes) and sys.stdin.isatty()
    if removing := yes or (asking and typer.confirm("Remove it?")):
        removed = remove_garbage(store, garbage, finished_too=finished)
        removed["uploads"] = uploads.remove_garbage(garbage["uploads"], _kept_jobs(settings, finished))
        document = summary(removed)
    if as_json:
        print_json({"removed": removing, **document})
    elif sizes:
        say(f"Freed {decimal(document['bytes'])}." if removing else "Nothing was removed; --yes removes it.")


def _kept_jobs(settings: "Settings", finished_too: bool) -> Iterator["JobFolder"]:
    """Yields the folder of each job that keeps its uploads."""
    from service.kinds import kind_of

    for path in matching(settings.home, "jobs/*"):
        folder = settings.job_folder(path.name)
        if not (finished_too and exists(kind_of(path.name).result_file(folder))):
            yield folder


def _show(document: Document, root: str) -> None:
    if not any(document[part]["count"] for part in SHOWN):
        return say(f"Nothing to free in {root}. Jobs keep their stages until deleted; see --finished.")
    say(f"No kept job needs this in {root}:")
    rows = ([part, document[part]["count"], decimal(document[part]["bytes"])] for part in SHOWN)
    return print_table(["", "Count", "Size"], rows)
