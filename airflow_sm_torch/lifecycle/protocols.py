"""What the lifecycle needs from whoever runs it."""

from __future__ import annotations

from typing import Any, Protocol


class Log(Protocol):
    def info(self, message: str, /, *arguments: Any) -> Any: ...

    def warning(self, message: str, /, *arguments: Any) -> Any: ...


class Store(Protocol):
    """JSON values that outlive the process."""

    def get(self, key: str, /) -> Any: ...

    def set(self, key: str, value: Any, /) -> None: ...


class Count(Protocol):
    """Adds one to a metric."""

    def __call__(self, metric: str, /) -> None: ...
