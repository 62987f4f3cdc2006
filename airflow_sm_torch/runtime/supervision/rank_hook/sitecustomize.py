"""Tells the supervisor when a rank has raised an exception, which can be long before the rank exits.

Python imports this file at start-up. It removes its own traces, hands over to the image's
``sitecustomize`` if there is one, and imports nothing until there is something to tell.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, NoReturn

DESCRIPTOR_VARIABLE = "SM_TORCH_NOTES_FD"


class _ExceptionHook:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pid = os.getpid()
        self._previous_excepthook = sys.excepthook
        os.set_inheritable(descriptor, False)
        self._has_told_of_uncaught = False
        sys.excepthook = self._on_uncaught
        atexit.register(self._on_exit)
        self._watch_exit()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Finds no module. It uses each import to see whether torch.distributed has been loaded."""
        distributed: Any = sys.modules.get("torch.distributed")
        if distributed is not None and "destroy_process_group" in vars(distributed):
            # A new list, because the import system is walking the present one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            self._watch_teardown(distributed)

    def _watch_teardown(self, distributed: Any) -> None:
        # In a finally block this call breaks the peers, or hangs, before any traceback is printed.
        import functools

        original = distributed.destroy_process_group

        @functools.wraps(original)
        def destroy_process_group(*args: object, **kwargs: object) -> object:
            error = sys.exc_info()[1]
            if not isinstance(error, Exception):
                return original(*args, **kwargs)
            self._tell("teardown_began", error)
            try:
                return original(*args, **kwargs)
            finally:
                self._tell("teardown_ended", error)

        distributed.destroy_process_group = destroy_process_group

    def _watch_exit(self) -> None:
        """The text of sys.exit("...") is the cause, whatever the script had printed before it."""
        original = sys.exit

        def exit(status: Any = None, /) -> NoReturn:
            if isinstance(status, str):
                self._tell("refused", status)
            original(status)

        exit.__module__, exit.__qualname__, exit.__doc__ = "sys", "exit", original.__doc__
        sys.exit = exit

    def _on_exit(self) -> None:
        """rich and others replace sys.excepthook, and call no earlier one."""
        error = getattr(sys, "last_value", None)
        trace = getattr(error, "__traceback__", None)
        # Debuggers and test runners set last_value too, to what they have caught.
        if error is not None and trace and trace.tb_frame.f_back is None and not self._has_told_of_uncaught:
            self._tell("uncaught", error)

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self._has_told_of_uncaught = True
        self._tell("uncaught", error)
        self._previous_excepthook(kind, error, trace)

    def _tell(self, event: str, error: BaseException | str) -> None:
        if os.getpid() != self._pid:
            return
        try:
            import time

            now = time.time()
            import json
            import traceback

            note = {"event": event, "time": now, "error_id": id(error)}
            if isinstance(error, str):
                note.update(message=error, traceback="".join(traceback.format_stack()[:-2]))
            else:
                lines = traceback.format_exception(type(error), error, error.__traceback__)
                note["traceback"] = "".join(lines)
            data = json.dumps(note).encode() + b"\n"
            while data:
                data = data[os.write(self._descriptor, data) :]
        except Exception:
            return  # The script's own error matters more, and its output will show it.


def _install() -> None:
    descriptor = os.environ.pop(DESCRIPTOR_VARIABLE, None)
    if descriptor is not None:
        _ExceptionHook(int(descriptor))
        os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].partition(os.pathsep)[2]
    sys.path.remove(__file__.rpartition(os.sep)[0])
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


if __name__ == "sitecustomize":
    _install()
