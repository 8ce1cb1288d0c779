"""`dpl token`, which manages people's tokens."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from service.cli import remote
from service.cli.options import AsJson
from service.cli.terminal import Document, print_table, report, say

if TYPE_CHECKING:
    from service.people import People

app = typer.Typer(
    help="Create, list and revoke people's tokens.", no_args_is_help=True, rich_markup_mode=None
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The person's name, as their jobs show it.")]


@app.command()
def create(name: Name, as_json: AsJson = False) -> None:
    """Print a new token for a person. It cannot be shown again."""
    report({"name": name, "token": _people().create(name)}, as_json, lambda made: print(made["token"]))


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the people who have a token."""

    def show(page: Document) -> None:
        print_table(["Name", "Created"], ([each["name"], each["created_at"]] for each in page["items"]))

    report({"items": _people().listed()}, as_json, show)


@app.command()
def revoke(name: Name, as_json: AsJson = False) -> None:
    """End a person's token and browser sessions. Their jobs go on."""
    _people().revoke(name)
    report({"name": name, "revoked": True}, as_json, lambda _: say(f"Revoked the token of {name}."))


@dataclass(frozen=True)
class _RemotePeople:
    """The methods of `People`, on the service that DPL_URL and DPL_TOKEN name."""

    def create(self, name: str) -> str:
        return self._on("POST", name).json()["token"]

    def revoke(self, name: str) -> None:
        self._on("DELETE", name)

    def listed(self) -> list[dict[str, str]]:
        return remote.connect().request("GET", "/v1/tokens").json()["items"]

    def _on(self, method: str, name: str) -> Any:
        from service.people import require_valid_name

        require_valid_name(name)
        return remote.connect().request(method, f"/v1/tokens/{quote(name)}")


def _people() -> "People | _RemotePeople":
    from service.people import People
    from service.settings import load_settings, read_settings

    settings = read_settings()
    return _RemotePeople() if settings.url or settings.token else People(load_settings().home)
