"""The service's settings: `DPL_*` environment variables, which `dpl serve`'s flags override."""

import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from dpl_core.disk import matching
from dpl_core.errors import InputError
from dpl_core.spec.buckets import as_path
from dpl_core.store.folders import JobFolder
from dpl_core.store.stages import Store
from workers.attempt import AttemptFolder

RealPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
DataRoot = Annotated[Path, AfterValidator(lambda path: as_path(path).expanduser().resolve())]
PathList = BeforeValidator(  # Colons part the paths, except that of `s3://`.
    lambda value: list(filter(None, re.split(r":(?!//)", value))) if isinstance(value, str) else value
)
HOME_FOLDERS = ("jobs", "store", "uploads", "mlflow", "ray")
Port = Annotated[int, Field(ge=0, le=65535)]
AUTOSCALE_FORM = 'DPL_AUTOSCALE: give a JSON list of worker groups: [{"nodes": 4, "cpus": 8, "gpus": 1}]'


def _without_credentials(url: str) -> str:
    if "@" in url:  # Jobs, logs and errors show these addresses.
        raise ValueError(
            "leave the login out of the URL; use DPL_RAY_TOKEN, DPL_MLFLOW_TOKEN, "
            "or MLFLOW_TRACKING_USERNAME and _PASSWORD"
        )
    return url.rstrip("/")


Url = Annotated[str, AfterValidator(_without_credentials)]


class NodeGroup(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    nodes: int = Field(ge=1, le=10_000)
    cpus: int = Field(ge=0)
    gpus: int = Field(0, ge=0)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DPL_", env_ignore_empty=True, frozen=True)

    home: RealPath = Field(default_factory=lambda: user_data_path("dpl"))
    host: str = "127.0.0.1"
    port: Port = 8000
    data_root: Annotated[tuple[DataRoot, ...], NoDecode, PathList] = Field(
        default_factory=lambda: (Path.cwd(),)
    )
    token: SecretStr | None = None
    url: str | None = None
    database_url: SecretStr | None = None
    ray_url: Url | None = None
    ray_token: SecretStr | None = None
    autoscale: tuple[NodeGroup, ...] = ()
    mlflow_url: Url | None = None
    mlflow_public_url: Url | None = None
    mlflow_port: Port = 0
    mlflow_token: SecretStr | None = None
    mlflow_experiment: str = Field("dpl", max_length=256, pattern=r"\S")
    cpus: Annotated[int, Field(ge=1)] | None = None
    gpus: Annotated[int, Field(ge=0)] | None = None
    max_queued: int = Field(1000, ge=1)
    heartbeat_seconds: float = Field(60, ge=10)
    stall_seconds: float = Field(1800, ge=10)
    log_format: Literal["text", "json"] = "text"

    @property
    def store(self) -> Store:
        return Store(self.home / "store")

    @property
    def token_file(self) -> Path:
        return self.home / "token"

    @property
    def url_file(self) -> Path:
        return self.home / "url"

    def job_folder(self, job_id: str) -> JobFolder:
        return JobFolder(self.home / "jobs" / job_id)

    def attempt_folder(self, job_id: str, attempt_id: str) -> AttemptFolder:
        return AttemptFolder(self.job_folder(job_id).path / ".attempts" / attempt_id)

    def autoscaled_nodes(self) -> list[dict[str, float]]:
        """Returns the cluster's nodes at its largest, since Ray adds a node only for a started job."""
        return [
            {"CPU": group.cpus, "GPU": group.gpus} for group in self.autoscale for _ in range(group.nodes)
        ]


def make_private(home: Path) -> None:
    """Makes the home if need be, and closes it to other users.

    A home that is not this user's to close, such as a mounted volume or /tmp, gets private contents instead.
    """
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not home.stat().st_mode & stat.S_ISVTX and _close(home):
        return
    for name in HOME_FOLDERS:
        (home / name).mkdir(exist_ok=True, mode=0o700)
    for path in (*(home / name for name in HOME_FOLDERS), *matching(home, "jobs.db*")):
        if not _close(path):
            raise InputError(
                f"DPL_HOME: other users can read {path}, and only its owner can change that; "
                "run as its owner, or set DPL_HOME to a folder of your own"
            )


def _close(path: Path) -> bool:
    """Takes away the rights of all but the owner. Returns False if this user may not do that."""
    with suppress(PermissionError):
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)
        return True
    return False


def load_settings(**flags: Any) -> Settings:
    """Reads the settings for a command that uses the home, and makes the home exist and be private."""
    settings = read_settings(**flags)
    make_private(settings.home)
    return settings


def read_settings(**flags: Any) -> Settings:
    """Reads the settings, and changes no file."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value not in (None, [])})
    except ValidationError as error:
        raise InputError(*dict.fromkeys(map(_problem, error.errors()))) from None
    except SettingsError:
        raise InputError(AUTOSCALE_FORM) from None


def _problem(detail: Any) -> str:
    name, message = str(detail["loc"][0]).upper(), detail["msg"].removeprefix("Value error, ")
    return AUTOSCALE_FORM if name == "AUTOSCALE" else f"DPL_{name}: {message}"
