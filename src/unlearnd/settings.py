"""Settings of the API and the workers, from `UNLEARND_*` variables."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.selection.where import DEFAULT_MAX_DEPTH
from unlearnd.trainer_file import TrainerEntry, read_trainers

MIB, GIB = 2**20, 2**30
MOST_RULE_DEPTH = 250
LEAST_KEEP_SECONDS = 60


class Settings(BaseSettings):
    """The service's settings. Each field is read from the variable `UNLEARND_<FIELD>`."""

    model_config = SettingsConfigDict(env_prefix="UNLEARND_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("unlearnd-data")
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False, pattern=r"^rediss?://")
    store_url: str | None = None
    api_key: SecretStr | None = None
    signing_key_file: Path | None = None
    trainers: Path | None = None
    lease_seconds: float = Field(default=30, gt=0)
    poll_seconds: float = Field(default=5, gt=0)
    idempotency_seconds: float = Field(default=7 * 24 * 3600, gt=0, le=1e9)
    keep_temporary_seconds: float = Field(default=900, ge=LEAST_KEEP_SECONDS)
    due_soon_seconds: float = Field(default=7 * 24 * 3600, ge=0, le=1e9)
    webhook_hosts: str = ""
    """Separated by commas. Each is a host, or a host and its port."""
    recipe_check_seconds: float = Field(default=60, ge=0)
    """An upload's recipe is checked if a retraining takes no longer."""
    log_format: Literal["json", "text"] | None = None
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda:[0-9]+)$")
    precision: Literal["auto", "float32"] = "auto"

    max_upload_bytes: int = Field(default=64 * GIB, gt=0)
    max_json_bytes: int = Field(default=32 * MIB, gt=0)
    max_request_seconds: float = Field(default=120, gt=0)
    max_request_memory_bytes: int = Field(default=2 * GIB, gt=0)
    """A request that only reads gets half."""
    max_unpacked_bytes: int = Field(default=256 * GIB, gt=0)
    max_parameters: int = Field(default=2_000_000_000, gt=0)
    max_record_bytes: int = Field(default=4 * GIB, gt=0)
    max_rule_length: int = Field(default=100_000, gt=0)
    max_rule_depth: int = Field(default=DEFAULT_MAX_DEPTH, gt=0, le=MOST_RULE_DEPTH)
    max_queued_jobs: int = Field(default=10_000, gt=0)
    max_job_seconds: float = Field(default=48 * 3600, gt=0)
    max_job_memory_bytes: int | None = Field(default=None, gt=0)
    """By default, a share of the worker's machine."""

    @field_validator("store_url")
    @classmethod
    def _folder_or_s3(cls, url: str | None) -> str | None:
        if url and "://" in url and not re.match(r"s3://[^/]", url):
            raise ValueError("must be a folder's path or s3://bucket/prefix")
        return url

    @cached_property
    def trainer_entries(self) -> dict[str, TrainerEntry]:
        """The trainers in the file that `trainers` names, as it was when first read."""
        return read_trainers(self.trainers) if self.trainers else {}

    def trainers_of(self, project: str) -> dict[str, TrainerEntry]:
        """Returns the trainers that the project of this name may use."""
        return {name: e for name, e in self.trainer_entries.items() if project in e.projects}

    @property
    def first_key(self) -> str | None:
        """The admin key that UNLEARND_API_KEY sets for the first project, if it is set."""
        return self.api_key.get_secret_value().strip() if self.api_key else None


def load_settings(**flags: Any) -> Settings:
    """Reads the settings from the environment. Flags that are not None override it."""
    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        faults = (f"UNLEARND_{str(f['loc'][0]).upper()}: {f['msg']}" for f in error.errors())
        raise InvalidInput(f"Correct these settings. {'; '.join(faults)}.") from None
    _ = settings.trainer_entries  # a faulty file stops the start
    return settings
