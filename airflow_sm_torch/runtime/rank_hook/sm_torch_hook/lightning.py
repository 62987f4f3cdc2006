"""What Lightning logs, under either of its package names, and the ranks that it starts itself."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from . import notes, scalars
from .patching import observe


def watch_loggers(module: Any) -> None:
    """Watches every kind of logger. By then Lightning has read the values from their device."""

    def logged(_: Any, metrics: Any, step: Any = None, *__: Any, **___: Any) -> None:
        if sys.modules["lightning_utilities.core.rank_zero"].rank_zero_only.rank == 0:
            scalars.tell(metrics, step)

    def on_subclass(logger: Any, /, **options: Any) -> None:
        super(module.Logger, logger).__init_subclass__(**options)
        with contextlib.suppress(Exception):
            if callable(vars(logger).get("log_metrics")):
                observe(logger, "log_metrics", within=scalars.muted, after=logged)
            if callable(vars(logger).get("log_hyperparams")):
                # TensorBoard's logs the placeholder hp_metric=-1.
                observe(logger, "log_hyperparams", within=scalars.muted)

    module.Logger.__init_subclass__ = classmethod(on_subclass)


def watch_trainer_without_logger(module: Any) -> None:
    """Tells what a logger would have got."""

    def logged(connector: Any, metrics: Any, step: Any = None, **_: Any) -> None:
        trainer = connector.trainer
        if trainer.loggers or not metrics or not trainer.is_global_zero:
            return
        values = dict(metrics)
        if step is None:
            step = values.pop("step", None)
        if step is None:
            values.setdefault("epoch", trainer.current_epoch)
            step = trainer.fit_loop.epoch_loop._batches_that_stepped
        scalars.tell(values, step)

    connector = getattr(module, "_LoggerConnector", None) or module.LoggerConnector
    observe(connector, "log_metrics", after=logged)


def watch_progress(module: Any) -> None:
    """Without a terminal, the rich bar prints nothing until the training has ended."""

    def advanced(_: Any) -> None:
        scalars.send_arrived()
        notes.tell_progress()

    observe(getattr(module, "_Progress", None) or module.Progress, "increment_completed", after=advanced)


def allow_own_ranks(module: Any) -> None:
    """Lightning takes LOCAL_RANK to mean that its ranks have been started, and would wait for them."""

    def sizing(_: Any, size: int) -> None:
        variables = os.environ
        place = [variables.get(name) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE")]
        # As the launcher `plain` has set them. Other scripts count on them, so it cannot leave them out.
        if place == ["0", "1", variables["NNODES"]] and size > int(variables["NNODES"]):
            for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
                variables.pop(name, None)

    observe(module.LightningEnvironment, "set_world_size", before=sizing)
