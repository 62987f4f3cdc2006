"""Arguments for work that is not a plain torchrun script: downloads and a server."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from airflow_sm_torch.job.fields import (
    Amount,
    Arguments,
    ChannelName,
    Count,
    MetricRegex,
    Text,
    VariableName,
    Word,
    in_order,
    matching,
)

_Port = Annotated[Count, Field(le=65535)]
_Url = Annotated[Word, matching(r"(?i)(https?|ftp)://\S+", "Give an http, https or ftp URL.")]


class Download(Arguments):
    """A file or folder that each node puts at `path`, from a URL or from one of the job's inputs."""

    url: _Url | None = None
    input: ChannelName | None = None
    path: Word
    md5: Annotated[Word, matching(r"[0-9a-fA-F]{32}", "Give the 32 hex digits of md5sum.")] | None = None
    # The source is a tar archive, and `path` is the folder to unpack it in.
    unpack: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> "Download":
        if (self.url is None) == (self.input is None):
            raise ValueError("Give either url or input.")
        return self


class Probe(Arguments):
    path: Word
    scheme: Literal["http", "https"] = "http"
    # By default the server's first.
    port: _Port | None = None
    initial_delay_seconds: Amount = 10
    period_seconds: Count = 10
    timeout_seconds: Count = 1
    success_threshold: Count = 1
    failure_threshold: Count = 3


class Server(Arguments):
    """A program that is ready before the job's own starts, and ends with it."""

    command: Annotated[list[Text], in_order, Field(min_length=1)]
    ports: Annotated[list[_Port], in_order, Field(min_length=1)]
    # By default the job's.
    image_uri: Word | None = None
    environment: dict[VariableName, Text] = {}  # noqa: RUF012
    downloads: list[Download] = []  # noqa: RUF012
    readiness_probe: Probe | None = None
    # Seconds from its start, downloads included.
    ready_timeout: Count = 1800
    metric_definitions: dict[Word, MetricRegex] = {}  # noqa: RUF012
    # The engine's options, where the server's differ from the job's.
    options: dict[str, Any] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _can_start(self) -> "Server":
        if not self.command[0].strip():
            raise ValueError("Its command starts with no program. Name one.")
        if len(set(self.ports)) < len(self.ports):
            raise ValueError("Give each of its ports once.")
        return self
