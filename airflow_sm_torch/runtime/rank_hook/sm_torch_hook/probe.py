"""A thread that tells the supervisor twice a second how far the process has come, and whether it waits."""

from __future__ import annotations

import _thread
import atexit
import collections
import contextlib
import os
import signal
import sys
import time
from typing import Any

from . import collectives, frames, groups, notes, work
from .patching import observe

_SAMPLE_SECONDS = 0.1
_REPORT_SECONDS = 0.5
# Samples become rarer before they take more than one part in this many of a core.
_TIME_PER_SAMPLING_TIME = 400
# So that the samples keep no time with the steps. The module `random` is the script's.
_GOLDEN_RATIO = 0.6180339887
_STUCK_SECONDS = 1.5
# After the first few, the collective is looked up only this often: a job may wait long at each step.
_LOOKUP_SECONDS, _LOOKUP_BURST_SECONDS = 20, 60
_MOST_PLACES = 10_000
_MOST_FRAMES = 12

_sampler: _Sampler | None = None


def watch_modules(module: Any) -> None:
    work.watch_modules(module, start)
    notes.tell("torch")


def watch_groups(c10d: Any) -> None:
    groups.watch_groups(c10d)
    observe(c10d, "init_process_group", before=start)


def watch_compiler(module: Any) -> None:
    def compiling(*_: object, **__: object) -> None:
        work.withdraw()
        start()

    observe(module.OptimizeContext, "__init__", before=compiling)


def start(*_: object, **__: object) -> None:
    """In the thread that trains. A process that has only imported torch gets no thread."""
    global _sampler
    if (_sampler and _sampler.pid == os.getpid()) or sys.modules["torch"].utils.data.get_worker_info():
        return
    _sampler = _Sampler()
    atexit.register(_sampler.end)
    # Not by `threading`, whose list of threads is the script's.
    _thread.start_new_thread(_sampler.run, ())


class _Sampler:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self._thread = _thread.get_ident()
        self._has_ended = False
        self._samples = self._waits = self._completed = 0
        # None if the flight recorder does not say.
        self._is_waiting: bool | None = None
        self._places: set[tuple[str, int, str]] = set()
        self._busy_at: collections.Counter[tuple[str, int, str]] = collections.Counter()
        self._stack: list[tuple[str, int, str]] = []
        self._counts: list[int] = []
        self._moved_at = time.monotonic()
        self._lookup_due, self._has_looked_up = float("-inf"), False
        self._collective: str | None = None

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are for the script's threads.
        due = cost = 0.0
        while not self._has_ended:
            began = time.thread_time()
            with contextlib.suppress(Exception):
                self._sample()
                if time.monotonic() >= due:
                    due = time.monotonic() + _REPORT_SECONDS
                    self._report()
            cost += (time.thread_time() - began - cost) / 8
            pause = min(_REPORT_SECONDS, max(_SAMPLE_SECONDS, cost * _TIME_PER_SAMPLING_TIME))
            time.sleep(pause * (0.5 + self._samples * _GOLDEN_RATIO % 1))

    def end(self) -> None:
        """No thread may be inside torch while the interpreter is taken down."""
        self._has_ended = True
        if self.pid == os.getpid():
            with contextlib.suppress(Exception):
                self._tell()

    def _sample(self) -> None:
        self._samples += 1
        stack = list(frames.outwards(sys._current_frames().get(self._thread)))
        with contextlib.suppress(Exception):
            counts = collectives.counts(stack[0].f_code.co_filename)
            self._completed, self._is_waiting = counts or (self._completed, None)
        # As when the script itself waits for the work of an asynchronous call.
        self._is_waiting = True if self._collective else self._is_waiting
        self._waits += bool(self._is_waiting)
        work.look_at(stack)
        own = next((frame for frame in stack if frames.is_users(frame.f_code.co_filename)), None)
        if own and not self._is_waiting:
            place = frames.place_of(own)
            self._busy_at[place] += 1
            if len(self._places) < _MOST_PLACES:
                self._places.add(place)

    def _report(self) -> None:
        with contextlib.suppress(Exception):
            work.look_at_gpu()
        now, counts = time.monotonic(), self._progress()
        if counts[0] == next(iter(self._counts), 0):
            work.await_model_call()
        if counts != self._counts:
            self._counts, self._moved_at, self._stack = counts, now, []
            self._collective, self._has_looked_up = None, False
        elif now - self._moved_at > _STUCK_SECONDS:
            self._stack = self._short_stack()
            if self._is_waiting is not None and self._lookup_due <= now and not self._has_looked_up:
                self._has_looked_up = True
                self._lookup_due = max(self._lookup_due, now - _LOOKUP_BURST_SECONDS) + _LOOKUP_SECONDS
                with contextlib.suppress(Exception):
                    self._collective = collectives.oldest_unfinished()
        self._tell()

    def _progress(self) -> list[int]:
        return [work.steps, work.model_calls, self._completed, len(self._places)]

    def _short_stack(self) -> list[tuple[str, int, str]]:
        """For a node that may not read this process's memory: the innermost frames, and the user's."""
        stack = map(frames.place_of, frames.outwards(sys._current_frames().get(self._thread)))
        kept = [place for depth, place in enumerate(stack) if depth < 4 or frames.is_users(place[0])]
        return kept[:_MOST_FRAMES]

    def _tell(self) -> None:
        busy_at, self._busy_at = self._busy_at, collections.Counter()
        notes.tell(
            "probe",
            pid=self.pid,
            rank=groups.joined_rank(),
            counts=self._progress(),
            samples=self._samples,
            waits=self._waits,
            is_waiting=self._is_waiting,
            collective=self._collective,
            busy_at=busy_at.most_common(1),
            stack=self._stack,
            awaits_first_step=work.awaits_first_step(),
            has_ended=self._has_ended,
        )
