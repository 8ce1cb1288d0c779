"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A job file, YAML or JSON.")]
JobId = Annotated[str, typer.Argument(metavar="ID", help="An id, as `dpl jobs` lists it.")]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A model's folder, or job:ID.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a key; repeatable.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Wait for the job to end.")]
Upload = Annotated[
    bool, typer.Option("--upload", help="First send the files on this machine that the service lacks.")
]
Dual = Annotated[bool, typer.Option("--dual", help="Fuse both paths (DPL-Dual); about twice as slow.")]
Device = Annotated[str, typer.Option(help="auto, cuda, mps or cpu.")]
Scale = Annotated[
    float | None,
    typer.Option(
        min=0.001, max=4, help="Look at each image at this scale, not at the training size. For mosaics."
    ),
]
