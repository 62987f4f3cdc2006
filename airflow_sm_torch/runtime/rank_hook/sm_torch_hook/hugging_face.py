"""What the Trainer of transformers logs, and what a script logs through accelerate."""

from __future__ import annotations

import math
from typing import Any

from . import notes, scalars
from .patching import observe


def watch_callbacks(module: Any) -> None:
    """Subclasses replace ``Trainer.log``, but every entry of ``log_history`` passes through here."""

    def logging(_: Any, args: Any, state: Any, control: Any, logs: Any, **__: Any) -> None:
        if state.is_world_process_zero:
            # By default the Trainer leaves NaN out of the loss, and so logs 0 if it has had nothing else.
            is_filtered = getattr(args, "logging_nan_inf_filter", False) and logs.get("loss") == 0
            if is_filtered and not math.isfinite(logs.get("grad_norm") or 0):
                notes.tell("hidden_nan", name="loss", step=state.global_step)
            scalars.tell(logs, state.global_step)

    # Before the callbacks, which may change the entry.
    observe(module.CallbackHandler, "on_log", before=logging)
    for event in ("on_step_end", "on_substep_end", "on_prediction_step"):
        observe(module.CallbackHandler, event, before=notes.tell_progress)


def watch_summaries(module: Any) -> None:
    """``Trainer.log_metrics`` only prints, and is where a script adds results such as the perplexity."""

    def logged(trainer: Any, split: str, metrics: Any) -> None:
        if trainer.is_world_process_zero():
            scalars.tell(metrics, trainer.state.global_step)

    observe(module, "log_metrics", after=logged)


def mute_tensorboard(module: Any) -> None:
    observe(module.TensorBoardCallback, "on_log", within=scalars.muted)


def watch_accelerator(module: Any) -> None:
    def logged(accelerator: Any, values: Any, step: Any = None, *_: Any, **__: Any) -> None:
        if accelerator.is_main_process:
            scalars.tell(values, step)

    observe(module.Accelerator, "log", within=scalars.muted, after=logged)
