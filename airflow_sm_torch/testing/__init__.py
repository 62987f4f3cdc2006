"""The contract suite, for the authors of back ends. It needs the extra `testing`."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_sm_torch.testing.contract import BackendContract as BackendContract
    from airflow_sm_torch.testing.engine import ContractEngine as ContractEngine
    from airflow_sm_torch.testing.relay import Relay as Relay

# Lazy, since Airflow reads its settings on import, and a conftest.py may have yet to set them.
_HOMES = {"BackendContract": "contract", "ContractEngine": "engine", "Relay": "relay"}
__all__ = list(_HOMES)

# The task harness also serves where there is no pytest.
if _pytest := sys.modules.get("pytest"):
    _pytest.register_assert_rewrite(f"{__name__}.contract", f"{__name__}.engine")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
