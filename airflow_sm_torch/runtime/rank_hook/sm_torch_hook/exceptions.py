"""Tells the supervisor when a rank has raised an exception, which can be long before the rank exits.

It imports nothing until there is something to tell.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, NoReturn

# Set in the rank's own process only.
_hook: _ExceptionHook | None = None


def watch(descriptor: int) -> None:
    global _hook
    _hook = _ExceptionHook(descriptor)


def watch_teardown(distributed: Any) -> None:
    """In a finally block, destroy_process_group breaks the peers, or hangs, before any traceback shows."""
    import functools

    if _hook is None:
        return
    original, tell = distributed.destroy_process_group, _hook.tell

    @functools.wraps(original)
    def destroy_process_group(*args: object, **kwargs: object) -> object:
        error = sys.exc_info()[1]
        if not isinstance(error, Exception):
            return original(*args, **kwargs)
        tell("teardown_began", error)
        try:
            return original(*args, **kwargs)
        finally:
            tell("teardown_ended", error)

    distributed.destroy_process_group = destroy_process_group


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

    def _watch_exit(self) -> None:
        """The text of sys.exit("...") is the cause, whatever the script had printed before it."""
        original = sys.exit

        def exit(status: Any = None, /) -> NoReturn:
            if isinstance(status, str):
                self.tell("refused", status)
            original(status)

        exit.__module__, exit.__qualname__, exit.__doc__ = "sys", "exit", original.__doc__
        sys.exit = exit

    def _on_exit(self) -> None:
        """rich and others replace sys.excepthook, and call no earlier one."""
        error = getattr(sys, "last_value", None)
        trace = getattr(error, "__traceback__", None)
        # Debuggers and test runners set last_value too, to what they have caught.
        if error is not None and trace and trace.tb_frame.f_back is None and not self._has_told_of_uncaught:
            self.tell("uncaught", error)

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self._has_told_of_uncaught = True
        self.tell("uncaught", error)
        self._previous_excepthook(kind, error, trace)

    def tell(self, event: str, error: BaseException | str) -> None:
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
