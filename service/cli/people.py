"""`dpl token`, which manages people's tokens."""

import typer

app = typer.Typer(
    help="Create, list and revoke people's tokens.", no_args_is_help=True, rich_markup_mode=None
)
