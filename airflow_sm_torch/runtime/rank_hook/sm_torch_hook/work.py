"""Counts the optimizer's steps and notices the model's calls, through torch's global hooks."""

from __future__ import annotations

import contextlib
import sys
from types import FrameType
from typing import Any, Callable, Sequence

from .patching import observe

_KEY = "sm-torch"
# A file of torch's, and its function that runs once for each call of a module, step or batch.
_CALLS = (
    ("/torch/nn/modules/module.py", "_call_impl"),
    ("/torch/autograd/__init__.py", "backward"),
    ("/torch/utils/data/dataloader.py", "__next__"),
    ("/torch/_dynamo/eval_frame.py", "compile_wrapper"),
    ("/torch/_dynamo/eval_frame.py", "_fn"),
)
_NAMES = {name for _, name in _CALLS}

steps = 0
# Not every call is counted: only that the number grows has a meaning.
model_calls = 0
_allocations = 0
_has_optimizer = False
_on_first_work: Callable[[], None] = lambda: None  # noqa: E731
# None while they may not be used.
_forward_hooks: dict[Any, Any] | None = None
_step_hooks: dict[Any, Any] = {}


def watch_modules(module: Any, on_first_work: Callable[[], None]) -> None:
    global _forward_hooks, _on_first_work
    _forward_hooks, _on_first_work = module._global_forward_pre_hooks, on_first_work
    await_model_call()


def watch_optimizers(module: Any) -> None:
    global _step_hooks
    if _forward_hooks is not None:
        _step_hooks = module._global_optimizer_post_hooks
        _step_hooks[_KEY] = _stepped
        observe(module.Optimizer, "__init__", after=_note_optimizer)


def awaits_first_step() -> bool:
    """A script that has an optimizer may run its model long before it trains, as in a sanity check."""
    return _has_optimizer and not steps and _KEY in _step_hooks


def await_model_call() -> None:
    """The hook removes itself, since any global hook slows every call of every module."""
    if (hooks := _forward_hooks) is not None:
        hooks[_KEY] = _called
        if _forward_hooks is None:  # Withdrawn meanwhile, by another thread.
            hooks.pop(_KEY, None)


def withdraw() -> None:
    """torch.compile would trace the hooks, and compile anew whenever they changed."""
    global _forward_hooks
    hooks, _forward_hooks = _forward_hooks or {}, None
    hooks.pop(_KEY, None)
    _step_hooks.pop(_KEY, None)


def look_at(frames: Sequence[FrameType]) -> None:
    """Without the hooks, a call is noticed if a sample falls within it. `frames` start at the innermost."""
    global model_calls
    for frame in frames:
        code = frame.f_code
        if code.co_name in _NAMES and any(code.co_filename.endswith(file) for file, _ in _CALLS):
            # A mark that ends with the call. To keep the frame would keep its tensors.
            model_calls += frame.f_trace_lines
            frame.f_trace_lines = False
            return


def look_at_gpu() -> None:
    """Whatever computes on a GPU allocates there, however it was compiled."""
    global model_calls, _allocations
    cuda = sys.modules["torch"].cuda
    if _forward_hooks is None and cuda.is_initialized():
        # Each device is named, or this thread would open the first.
        stats = map(cuda.memory_stats_as_nested_dict, range(cuda.device_count()))
        allocations = sum(each["allocation"]["all"]["allocated"] for each in stats)
        model_calls += allocations != _allocations
        _allocations = allocations


def _note_optimizer(*_: object, **__: object) -> None:
    global _has_optimizer
    _has_optimizer = True


def _called(*_: object) -> None:
    global model_calls
    model_calls += 1
    with contextlib.suppress(Exception):
        (_forward_hooks or {}).pop(_KEY, None)
        _on_first_work()


def _stepped(*_: object) -> None:
    global steps
    steps += 1
    if steps == 1:
        with contextlib.suppress(Exception):
            _on_first_work()
