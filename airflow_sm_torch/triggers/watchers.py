"""The watchers of this process: one for each event loop, place and settings."""

from __future__ import annotations

import asyncio
import json
from typing import Any

from airflow_sm_torch.hooks import config
from airflow_sm_torch.hooks.registry import hook_at, hook_class
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.lifecycle.watch.watcher import Rates, Watcher

# A watcher removes itself with its last job, so nothing here outlives its use.
_watchers: dict[tuple[asyncio.AbstractEventLoop, Place, str], Watcher] = {}


def watcher_at(place: Place, settings: dict[str, Any]) -> Watcher:
    """The caller must give it a job to watch or stop before it next awaits."""
    key = (asyncio.get_running_loop(), place, json.dumps(settings, sort_keys=True, default=repr))
    if key not in _watchers:
        rates = Rates()
        if hook_class(place.backend).is_remote:
            rates = Rates(config.number("status_calls_per_second"), config.number("log_calls_per_second"))
        _watchers[key] = Watcher(
            connect=lambda: hook_at(place, **settings).connect(retrying=False),
            rates=rates,
            count=config.count,
            on_idle=lambda: _watchers.pop(key, None),
        )
    return _watchers[key]
