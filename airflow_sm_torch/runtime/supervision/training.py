"""Watches the ranks until all have ended, and stops the others when one fails."""

from __future__ import annotations

import time
from typing import Callable

from ..health.heartbeat import Heartbeat
from ..health.monitor import HealthMonitor
from ..launchers.base import Launcher
from ..metrics.collector import MetricCollector
from ..process.children import Children
from ..process.console import Console
from ..process.output import PIPE_BYTES
from ..reporting.diagnosis import Advice
from ..reporting.failure import Failure
from ..reporting.reporter import Reporter
from .rank import Rank

# Lets a rank that has raised finish its clean-up and print its traceback.
_SETTLE_SECONDS = 2
# Lets the true culprit, here or on another node, exit before those that only lost a peer.
_LINGER_SECONDS = 5
# Lets the nodes find out for which rank another has waited until its timeout.
_WEIGHING_SECONDS = 15
# What torchrun allows the other ranks after a failure.
_GRACE_SECONDS = 30
# How long a stopped node stays for the ranks of others. It has its own results to save.
_STAND_BY_SECONDS = 60
# To wake for each line that a script prints would cost far more than the line.
_BATCH_SECONDS = 0.01


class Training:
    def __init__(
        self,
        ranks: list[Rank],
        launcher: Launcher,
        children: Children,
        reporter: Reporter,
        console: Console,
        collector: MetricCollector,
        monitor: HealthMonitor,
        stop_requested: Callable[[], bool],
    ) -> None:
        self._stop_requested = stop_requested
        self._monitor = monitor
        self._collector = collector
        self._has_reported_early_exit = False
        self._is_trickling = self._has_warned_of_misuse = False
        self._heartbeat = Heartbeat(console)
        self._ranks = ranks
        self._launcher = launcher
        self._children = children
        self._reporter = reporter
        self._console = console
        self._launcher_failure: Failure | None = None
        # Whether the launcher will give out new slots.
        self.will_restart = False

    def run(self) -> Failure | None:
        """Block until the node is done. Return the failure that came first, if there was one."""
        launcher, monitor, stop_requested = self._launcher, self._monitor, self._stop_requested
        self._wait_until(
            lambda: stop_requested() or self._has_failed() or self._all_ended() or launcher.is_regrouping
        )
        if not (stop_requested() or self._has_failed() or launcher.is_regrouping):
            monitor.check_last_values()
            if not monitor.verdict:
                launcher.release()
                self._wait_until(lambda: stop_requested() or launcher.has_ended or bool(monitor.verdict))
        if launcher.has_failed and not stop_requested():
            self._launcher_failure = launcher.failure()

        if self._has_failed():
            failed_at = time.monotonic()
            self._wait_until(lambda: stop_requested() or self._cause_is_settled(time.monotonic() - failed_at))
        if stop_requested() and self._launcher_failure and self._launcher_failure.secondary:
            self._launcher_failure = None  # The stop only reached another node first.
        if not (stop_requested() or launcher.has_ended):
            self.will_restart = self._should_restart()
        monitor.stop_looking(will_restart=self.will_restart)
        if self.will_restart:
            return self._restart()

        launcher.wind_down(is_stop=stop_requested())
        self._wait_until(lambda: not launcher.has_own_ranks)
        self._end_ranks()
        if stop_requested():
            launcher.stand_by()
            deadline = time.monotonic() + _STAND_BY_SECONDS
            self._wait_until(lambda: not launcher.is_needed or time.monotonic() > deadline)
        cause = self._cause()
        self._children.kill_all()
        for rank in self._ranks:
            rank.finish()
        if self._launcher_failure:
            self._console.error(self._launcher_failure.detail)
        return cause

    def _should_restart(self) -> bool:
        if verdict := self._monitor.verdict:
            return verdict.restarts
        return self._launcher.is_regrouping or (self._has_failed() and self._launcher.has_restarts_left)

    def _restart(self) -> Failure | None:
        cause = self._cause()
        self._console.warning(f"Starting over. {cause.summary if cause else 'The nodes are regrouping.'}")
        self._end_ranks()
        for rank in self._ranks:
            rank.discard()
        self._collector.finish()
        if self._has_reported_early_exit:
            self._reporter.report_early_exit(None, time.time())
        self._launcher.start_over()
        return cause

    def _end_ranks(self) -> None:
        is_condemned = bool(self._monitor.verdict)
        for end in (rank.kill if is_condemned else rank.terminate for rank in self._ranks):
            end()
        self._collector.resume()
        if not (self._all_ended() or self.will_restart):
            why = "Told to stop" if self._stop_requested() else "The job has failed"
            signal = "SIGKILL" if is_condemned else "SIGTERM"
            self._console.info(f"{why}: sent {signal} to the ranks that still run.")
            cause = self._cause()
            if cause and not cause.secondary:
                self._reporter.report(cause)  # Now, because the engine may not wait for the other ranks.
        deadline = time.monotonic() + _GRACE_SECONDS
        # After a stop there is no deadline here: the engine has its own.
        self._wait_until(
            lambda: self._all_ended() or (not self._stop_requested() and time.monotonic() > deadline)
        )

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            pipes = [pipe for rank in self._ranks for pipe in rank.pipes]
            sources = [*self._launcher.sources, *self._monitor.sources]
            if self._is_trickling:
                self._children.wait(sources, _BATCH_SECONDS)
            else:
                self._children.wait([*pipes, *sources])
            self._launcher.update()
            taken = max((rank.update() for rank in self._ranks), default=0)
            if notes := self._launcher.workers_notes():
                taken += self._ranks[0].take_notes(notes)
            self._is_trickling = 0 < taken < PIPE_BYTES // 8
            last_line_at = max((rank.output.last_emitted for rank in self._ranks), default=0)
            # A stop may have reached the ranks by itself, and what they do then is no sign of life.
            if not self._stop_requested():
                self._monitor.update(has_printed=time.monotonic() - last_line_at < 1)
            active_at = max((rank.progress.active_at for rank in self._ranks), default=0)
            self._heartbeat.beat(active_at, last_line_at)
            self._report_early_exit()
            self._warn_of_misuse()

    def _warn_of_misuse(self) -> None:
        if self._ranks and not self._has_warned_of_misuse and (misuse := self._ranks[0].misuse()):
            self._has_warned_of_misuse = True
            self._console.warning(misuse)

    def _report_early_exit(self) -> None:
        """Report the first rank to exit with 0. Only Airflow can tell whether others waited for it."""
        left = [(moment, rank.number) for rank in self._ranks if (moment := rank.left_at())]
        if left and not self._has_reported_early_exit:
            self._has_reported_early_exit = True
            moment, number = min(left)
            self._reporter.report_early_exit(number, moment)

    def _all_ended(self) -> bool:
        return not any(rank.is_running for rank in self._ranks)

    def _has_failed(self) -> bool:
        is_condemned = bool(self._monitor.verdict)
        return is_condemned or self._launcher.has_failed or any(rank.exit_failure for rank in self._ranks)

    def _cause(self) -> Failure | None:
        if verdict := self._monitor.verdict:
            advice = Advice(verdict.hint, verdict.failure_class)
            return Failure(verdict.summary, time.time(), verdict.detail, verdict.rank, advice=advice)
        of_ranks = map(self._launcher.judged, filter(None, (rank.failure() for rank in self._ranks)))
        failures = filter(None, [self._launcher_failure, *of_ranks])
        return min(failures, key=lambda failure: (failure.secondary, failure.time), default=None)

    def _cause_is_settled(self, seconds_since_failure: float) -> bool:
        if self._monitor.verdict:
            return True
        cause = self._cause()
        if cause is None or cause.secondary:
            is_weighing = self._monitor.is_weighing_timeout
            return seconds_since_failure > (_WEIGHING_SECONDS if is_weighing else _LINGER_SECONDS)
        culprit_runs = any(rank.is_running and rank.number == cause.rank for rank in self._ranks)
        return not culprit_runs or seconds_since_failure > _SETTLE_SECONDS
