"""The service's settings: `DPL_*` environment variables, which `dpl serve`'s flags override."""

import os
from pathlib import Path
from typing import Annotated, Any

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from dpl_core.errors import InputError
from dpl_core.store.folders import JobFolder
from dpl_core.store.stages import Store

RealPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
PathList = BeforeValidator(
    lambda value: list(filter(None, value.split(os.pathsep))) if isinstance(value, str) else value
)
Port = Annotated[int, Field(ge=0, le=65535)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DPL_", env_ignore_empty=True, frozen=True)

    home: RealPath = Field(default_factory=lambda: user_data_path("dpl"))
    host: str = "127.0.0.1"
    port: Port = 8000
    data_root: Annotated[tuple[RealPath, ...], NoDecode, PathList] = Field(
        default_factory=lambda: (Path.cwd(),)
    )
    token: SecretStr | None = None
    url: str | None = None
    database_url: SecretStr | None = None
    ray_url: str | None = None
    ray_token: SecretStr | None = None
    mlflow_url: str | None = None
    mlflow_port: Port = 0
    cpus: Annotated[int, Field(ge=1)] | None = None
    gpus: Annotated[int, Field(ge=0)] | None = None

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


def load_settings(**flags: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value not in (None, [])})
    except ValidationError as error:
        problems = (f"DPL_{str(detail['loc'][0]).upper()}: {detail['msg']}" for detail in error.errors())
        raise InputError(*problems) from None
