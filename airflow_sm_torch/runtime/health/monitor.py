"""Watches one start of this node's ranks. One node leads: it hears all, and rules for all."""

from __future__ import annotations

import contextlib
import time
import traceback
from typing import Any, Callable, Iterator, Mapping, Sequence

from ..launchers.peers import job_key
from ..metrics.divergence import NanWatch
from ..process.children import HasFileno, ProcessTree
from ..process.console import Console
from ..setup.prepared_node import PreparedNode
from .journal import Journal
from .judge import Judge
from .ledger import FINISHING, RESTARTING, STALLED, TRAINING
from .link import NodeLink
from .machine import Machine
from .progress import RankProgress
from .reports import ENDED, TIMED_OUT, NodeReport, Ruling, Snapshot, Verdict
from .snapshots import StackShower

_LOOK_SECONDS = 0.5
_UNHEARD_SECONDS = 20
# Of the last word before the ranks are ended, which is not repeated later.
_COPIES = 3
_DIVERGED_HINT = (
    "Lower the learning rate, clip the gradients, or look at the data of that step. The newest checkpoint "
    'may hold NaN too: delete it, or give resume="never".'
)


class HealthMonitor:
    """`slot` is the environment that the launcher gave one of the ranks, if this node has any."""

    def __init__(
        self,
        node: PreparedNode,
        slot: Mapping[str, str],
        ranks: Sequence[RankProgress],
        journal: Journal,
        machine: Machine,
        nans: NanWatch,
        console: Console,
        may_restart: Callable[[], bool],
    ) -> None:
        job, self._node, self._host = node.job, node, node.nodes.current_host
        self._ranks, self._journal, self._machine, self._nans = ranks, journal, machine, nans
        self._shower = StackShower(node.command.folder, console.masker.mask_text)
        self._tree = ProcessTree()
        # torchrun may number the nodes anew at each start.
        self._leader = slot["MASTER_ADDR"] if job.regroups else node.master
        self._is_leader = int(slot["GROUP_RANK"] if job.regroups else node.nodes.node_rank) == 0
        self._node_count = int(slot["GROUP_WORLD_SIZE"]) if job.regroups else len(node.nodes.hosts)
        self._round = slot.get("MASTER_PORT", "") if job.regroups else ""
        self._judge = Judge(job.health, self._node_count, journal, may_restart) if self._is_leader else None
        self._link: NodeLink | None = None
        self._followers: dict[str, Any] = {}
        self._ruling = Ruling()
        self._has_ruling = self._is_leader
        self._own_verdict: Verdict | None = None
        self._answered = 0
        self._snapshots: list[Snapshot] = []
        self._started_at, self._due = time.monotonic(), 0.0
        self._is_over = self._is_broken = False
        # What its time counts as until the ranks train.
        self._before_training = journal.ledger.activity
        journal.ledger.enter(self._before_training)
        journal.note_trouble(None)
        machine.gpus.forget_idleness()

    @property
    def sources(self) -> list[HasFileno]:
        return [self._link] if self._link else []

    @property
    def verdict(self) -> Verdict | None:
        return self._own_verdict or self._ruling.verdict

    @property
    def is_weighing_timeout(self) -> bool:
        """Whether the leader may yet name the rank for which another has waited in vain."""
        is_asked = self._ruling.inquiry or any(rank.fate == TIMED_OUT for rank in self._ranks)
        can_judge = self._has_ruling and self._node.job.health.sees_all_ranks
        return bool(is_asked and can_judge and not self._ruling.has_weighed_timeout)

    def update(self, *, has_printed: bool) -> None:
        """Call this often."""
        with self._harmlessly():
            if not self._is_broken:
                self._update(has_printed=has_printed)

    def check_last_values(self) -> None:
        """Once this node's ranks have succeeded."""
        self._nans.finish()
        with self._harmlessly():
            self._look()

    def stop_looking(self, *, will_restart: bool) -> None:
        """Before the ranks are ended. What they do from then on says nothing of the job's health."""
        self._is_over = True
        ledger, now = self._journal.ledger, time.monotonic()
        have_succeeded = all(rank.fate == ENDED for rank in self._ranks) and not will_restart
        self._count_as_training_if(have_succeeded or not self._has_torch)
        worked_at = max(filter(None, (rank.worked_at for rank in self._ranks)), default=now)
        # Ranks that hang may not hear a stop, and then hang on through the grace period.
        if will_restart or ledger.activity != STALLED:
            ledger.enter(RESTARTING if will_restart else FINISHING, now - worked_at if have_succeeded else 0)
        with self._harmlessly():
            self._send_report()  # Or the leader would take a node that has failed for one that hangs.
        if self.verdict:
            self._journal.send()  # Now, because the engine may not wait for this node.

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    @contextlib.contextmanager
    def _harmlessly(self) -> Iterator[None]:
        """No fault in the watching may cost the job."""
        try:
            yield
        except Exception:
            self._is_broken = True
            self.close()
            text = f"{self._host} has stopped watching its ranks, after an error:\n{traceback.format_exc()}"
            self._journal.tell(text, is_warning=True)

    def _update(self, *, has_printed: bool) -> None:
        is_news = self._listen() or bool(self._nans.lasting and not self.verdict)
        if is_news or time.monotonic() >= self._due:
            self._due = time.monotonic() + _LOOK_SECONDS
            self._machine.update()
            if not (self._is_over or self.verdict):
                self._look()
            self._journal.send_if_due(has_printed=has_printed)

    def _look(self) -> None:
        for rank in self._ranks:
            rank.look_for_data(self._tree.family)
        if streak := self._nans.lasting:
            summary = f"{streak.beginning}, and stayed so (stop_on_nan)."
            self._own_verdict = Verdict(summary, "", streak.rank, "diverged", _DIVERGED_HINT)
        self._open_link()
        if self._judge:
            self._lead(self._judge)
        self._send_report()
        if not self._has_ruling:
            self._go_it_alone()
        self._keep_ledger()

    def _lead(self, judge: Judge) -> None:
        before = self._ruling
        judge.hear(self._report(), time.monotonic())
        judge.rule(time.monotonic())
        self._ruling = judge.ruling
        if self._ruling.inquiry != before.inquiry:
            self._due = 0
        if (self._ruling.verdict, self._ruling.inquiry) != (before.verdict, before.inquiry):
            for address in [*self._followers.values()] * (_COPIES if self._ruling.verdict else 1):
                self._answer(address, revision=-1)
        if len(self._followers) < self._node_count - 1:
            self._tell_if_unheard(f"{self._host} has not heard from every node")

    def _send_report(self) -> None:
        if self._link and not self._judge:
            report = self._report()
            for _ in range(_COPIES if self._own_verdict else 1):
                self._link.send(report, self._link.leader)

    def _go_it_alone(self) -> None:
        """Until the leader answers."""
        self._ruling = Ruling(has_begun=any(state.has_begun for state in self._report().ranks))
        self._tell_if_unheard(f"{self._host} gets no answer from {self._leader}")

    def _tell_if_unheard(self, what: str) -> None:
        job = self._node.job
        # Under `plain`, each node starts and ends when it likes.
        is_odd = job.launcher != "plain" or job.health.hang_timeout
        if is_odd and time.monotonic() - self._started_at > _UNHEARD_SECONDS:
            text = (
                f"{what} on UDP port {job.master_port}. Until the nodes reach each other there, "
                "no hang is diagnosed and hang_timeout has no effect."
            )
            self._journal.tell(text, is_warning=True, once_for="unheard")

    def _listen(self) -> bool:
        """Whether something has come that should not wait for the next look."""
        is_news = False
        for message, address in self._link.receive() if self._link else ():
            if self._judge:
                report = NodeReport.from_json(message)
                self._followers[report.host] = address
                self._judge.hear(report, time.monotonic())
                self._answer(address, report.revision)
                is_news |= bool(report.verdict)
                continue
            self._ruling, self._has_ruling = Ruling.from_json(message[0]), True
            if message[1]:
                self._journal.adopt(message[1])
            is_news |= self._ruling.inquiry not in (0, self._answered)
            if self._ruling.verdict and not self._is_over:
                self._keep_ledger()
        return is_news

    def _answer(self, address: Any, revision: int) -> None:
        if self._link:
            copy = None if revision == self._journal.revision else self._journal.copy()
            self._link.send([self._ruling, copy], address)

    def _open_link(self) -> None:
        if self._link is None and self._node_count > 1:
            node = self._node
            with contextlib.suppress(OSError):  # The last leader may still have the port.
                key = job_key(node.job, node.job_file) + self._round.encode()
                self._link = NodeLink(key, self._leader, node.job.master_port, is_leader=self._is_leader)

    def _report(self) -> NodeReport:
        if self._ruling.inquiry not in (0, self._answered):
            self._answered = self._ruling.inquiry
            self._snapshots = self._shower.snapshots(self._ranks, ProcessTree().family)
        nans = [(name, each.rank, self._nans.warning(each)) for name, each in self._nans.noticed.items()]
        return NodeReport(
            host=self._host,
            ranks=[state for rank in self._ranks for state in rank.states(self._shower.frame)],
            inquiry=self._answered,
            snapshots=self._snapshots if self._ruling.inquiry else [],
            idle_gpus=self._machine.gpus.idle_for(self._node.job.health.idle_gpu_seconds),
            nans=nans,
            verdict=self._own_verdict,
            revision=self._journal.revision,
        )

    def _keep_ledger(self) -> None:
        ledger, ruling = self._journal.ledger, self._ruling
        if ruling.stalled_for:
            self._machine.gpus.forget_idleness()
            if ledger.activity != STALLED:
                self._count_as_training_if(not self._has_torch)
                ledger.enter(STALLED, ruling.stalled_for)
        elif ruling.has_begun and ledger.activity != TRAINING:
            self._count_as_training_if(not self._has_torch)
            ledger.enter(TRAINING, _LOOK_SECONDS)
        elif ledger.activity == STALLED:
            ledger.enter(self._before_training)

    def _count_as_training_if(self, shows_no_start: bool) -> None:
        """All the ranks' time so far, where there is no telling when their start was over."""
        if shows_no_start and self._journal.ledger.activity == self._before_training:
            self._journal.ledger.enter(TRAINING, float("inf"))

    @property
    def _has_torch(self) -> bool:
        return any(rank.has_torch for rank in self._ranks)
