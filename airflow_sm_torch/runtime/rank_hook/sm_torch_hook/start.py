"""Starts the hook. A patch is loaded only once the script has imported what it is for."""

from __future__ import annotations

import os
import sys

from . import DESCRIPTOR_VARIABLE, PATH_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The script's module -> our module and its function, which gets the former as soon as it has been run.
_PATCHES = {
    "torch.distributed": ("exceptions", "watch_teardown"),
    "torch.distributed.distributed_c10d": ("probe", "watch_groups"),
    "torch.distributed.rendezvous": ("groups", "allow_own_stores"),
    "torch._dynamo.eval_frame": ("probe", "watch_compiler"),
    "torch.nn.modules.module": ("probe", "watch_modules"),
    "torch.optim.optimizer": ("work", "watch_optimizers"),
    "torch.nn.parallel.data_parallel": ("groups", "watch_data_parallel"),
    "torch.utils.tensorboard.writer": ("tensorboard", "watch_writer"),
    "accelerate.accelerator": ("hugging_face", "watch_accelerator"),
    "transformers.integrations.integration_utils": ("hugging_face", "mute_tensorboard"),
    "transformers.trainer_callback": ("hugging_face", "watch_callbacks"),
    "transformers.trainer_pt_utils": ("hugging_face", "watch_summaries"),
}
for _fabric, _pytorch in ("lightning.fabric", "lightning.pytorch"), ("lightning_fabric", "pytorch_lightning"):
    _PATCHES[f"{_fabric}.loggers.logger"] = ("lightning", "watch_loggers")
    _PATCHES[f"{_fabric}.plugins.environments.lightning"] = ("lightning", "allow_own_ranks")
    _PATCHES[f"{_pytorch}.loops.progress"] = ("lightning", "watch_progress")
    _PATCHES[f"{_pytorch}.trainer.connectors.logger_connector.logger_connector"] = (
        "lightning",
        "watch_trainer_without_logger",
    )


def start() -> None:
    descriptor = os.environ.pop(DESCRIPTOR_VARIABLE, None)
    if descriptor is not None:
        from . import exceptions

        exceptions.watch(int(descriptor))
    if descriptor is not None or PATH_VARIABLE in os.environ:
        sys.meta_path.insert(0, _PatchFinder())


class _PatchFinder:
    """Finds what the other finders find."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another library's finder of this kind asks all finders in its turn.
        if name not in _PATCHES or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return None
        spec.loader = _PatchLoader(spec)
        return spec  # type: ignore[no-any-return]


class _PatchLoader:
    """Stands in for a module's loader until the module is run."""

    def __init__(self, spec: Any) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        ours, function = _PATCHES[self._spec.name]
        try:
            getattr(__import__(ours, globals(), fromlist=[function], level=1), function)(module)
        except Exception:
            return  # A release of that library which we do not know.
