"""One task instance under everything that Airflow, the engine and people can do to it, in any order.

Every process can be halted, overtaken or crashed between any two of its calls.
"""

import sys

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.job.states import FailureClass, JobState
from airflow_sm_torch.job.stops import STOP_TAG
from airflow_sm_torch.lifecycle.report import Report
from airflow_sm_torch.lifecycle.steps import AwaitRelease, Done, Pause, Resubmit, Watch
from tests.lifecycle.engine import Engine
from tests.lifecycle.processes import WANTS_ITS_JOB, ReaperRun, TimedOutError, TriggerKill, Worker

PERSON = "a person"
TO_THE_END = 500
OVER = ("success", "failed", "deleted")


class OneTask(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.engine = Engine(self._check_create, self._check_stop)
        self.state, self.id, self.try_number = None, 0, 0
        self.store, self.job_handle = {}, None
        self.worker = self.awaited = None
        # Dismissed workers that run on, triggers that are being killed, and reapers.
        self.others = []
        # The jobs that a timeout or a stall has given the task the right to stop.
        self.doomed = set()
        self.retries = self.max_tries = 0
        self.clear_wipes_the_store = False

    @initialize(retries=st.sampled_from([3, 1, 0]), clear_wipes_the_store=st.booleans())
    def configure(self, retries, clear_wipes_the_store):
        self.retries = self.max_tries = retries
        self.clear_wipes_the_store = clear_wipes_the_store

    # The promises.

    def _check_create(self, job, creator):
        assert not self.engine.live, "two live jobs"
        for earlier in self.engine.jobs.values():
            if earlier.round == job.round:
                assert earlier.state is not JobState.SUCCEEDED, "finished work was done again"
                assert earlier.stopped_by != PERSON or earlier.name in self.doomed, "a stop was overruled"
        if creator is self.worker:
            self.doomed.discard(job.name)

    def _check_stop(self, job):
        wanted = job.round == self.max_tries and self.state not in OVER and job.name not in self.doomed
        assert not wanted, "a healthy job was stopped"

    def _check_outcome(self, outcome):
        latest = [*self.engine.jobs.values()][-1] if self.engine.jobs else None
        if isinstance(outcome, Done):
            assert (latest.name, latest.state) == (outcome.handle.name, JobState.SUCCEEDED)
            assert latest.round == self.max_tries, "a cleared task passed on its old job"
        elif isinstance(outcome, JobFailedError):
            assert latest.state in (JobState.FAILED, JobState.CANCELLED), "a good job failed its task"
            assert latest.failure_class is not FailureClass.CAPACITY, "capacity cost a retry"
            # A worker that timed out and was given up for dead, and whose tag was refused too.
            timed_out = isinstance(latest.stopped_by, Worker) and latest.stopped_by.killed is None
            unnoted = timed_out and STOP_TAG not in latest.tags
            if outcome.final:
                assert latest.round == self.max_tries
                assert latest.stopped_by == PERSON or unnoted, "the task's own stop cost it its retries"
            elif latest.released and latest.round == self.max_tries and latest.stopped_by == PERSON:
                assert latest.name in self.doomed or outcome.failure_class is FailureClass.INFRASTRUCTURE

    def teardown(self):
        try:
            # Settling after a broken promise would only hide it behind another failure.
            if sys.exc_info()[0] is None:
                self._settle()
        finally:
            for process in filter(None, [self.worker, *self.others]):
                process.crash()

    def _settle(self):
        self.engine.mend()
        for process in self.others:
            process.run(TO_THE_END)
        for _ in range(30):
            self._work(TO_THE_END)
            for job in self.engine.live if self.state == "deferred" else ():
                job.end()
        assert self.state in OVER, "the task never ends"
        ReaperRun(self, self.engine).run(TO_THE_END)
        # The reaper is unsure of a task that was marked as a success before it named its job.
        if self.state != "success" or self.job_handle:
            assert [job for job in self.engine.live if job.state is JobState.RUNNING] == [], "an orphan"

    # Airflow.

    def hear(self, worker, outcome):
        if worker is not self.worker:
            return
        self.worker = None
        self._check_outcome(outcome)
        if isinstance(outcome, Done):
            self.state = "success"
        elif isinstance(outcome, Exception):
            self._fail_try(final=getattr(outcome, "final", False))
        else:
            self.state, self.awaited = "deferred", outcome

    def _fail_try(self, final=False):
        self.worker = self.awaited = None
        if final or self.try_number > self.max_tries:
            self.state = "failed"
        else:
            self.state, self.id = "up_for_retry", self.id + 1

    def _stay(self, work):
        self.state, self.awaited, self.worker = "running", None, Worker(self, self.engine, work)

    def _report(self, outcome):
        handle = self.awaited.handle
        return Report(outcome=outcome, job_handle=str(handle), job=self.engine.jobs[handle.name].status())

    def _work(self, calls):
        if self.state in (None, "up_for_retry"):
            self.try_number, self.job_handle = self.try_number + 1, None
            self._stay(lambda attempt: attempt.advance())
        elif isinstance(self.awaited, Pause | Resubmit):
            self._stay(lambda attempt: attempt.advance())
        elif self.awaited and (report := self._report("released")).job.released:
            watching = isinstance(self.awaited, Watch)
            self._stay(lambda attempt: attempt.finisher.conclude(report) if watching else attempt.advance())
        if self.worker:
            self.worker.run(calls)

    def _dismiss(self, noticed):
        """Whatever of ours is running is told to end, and hears it late or never."""
        if self.worker:
            self.worker.killed = noticed
            self.others.append(self.worker)
        elif noticed and isinstance(self.awaited, Watch | AwaitRelease):
            self.others.append(TriggerKill(self, self.engine, self.awaited.handle.name))
        self.worker = self.awaited = None

    def _doom(self):
        creating = (process.creating for process in filter(None, [self.worker, *self.others]))
        self.doomed |= {*self.engine.jobs, *creating}

    # What happens. After each event the task goes on for some calls, so that runs get far.

    calls = st.sampled_from([TO_THE_END] * 6 + [*range(14)])

    @rule(calls=calls)
    def task_goes_on(self, calls):
        self._work(calls)

    @rule()
    def task_comes_up_to_its_create(self):
        for _ in range(30):
            if not (self.worker and self.worker.creating):
                self._work(1)

    @rule(noticed=st.booleans(), calls=calls, late_calls=calls)
    def a_clear_overtakes_the_create(self, noticed, calls, late_calls):
        """Too narrow a window to be left to chance."""
        self.task_comes_up_to_its_create()
        overtaken = self.worker
        self.task_is_cleared(noticed, calls)
        if overtaken:
            overtaken.run(late_calls)

    @rule(which=st.integers(0, 3), calls=calls)
    def another_process_goes_on(self, which, calls):
        if alive := [process for process in self.others if process.alive]:
            alive[which % len(alive)].run(calls)

    @rule(which=st.integers(0, 3))
    def another_process_crashes(self, which):
        if self.others:
            self.others.pop(which % len(self.others)).crash()

    @rule(calls=calls)
    def reaper_starts(self, calls):
        self.others.append(ReaperRun(self, self.engine))
        self.others[-1].run(calls)

    @rule(calls=calls)
    def worker_or_trigger_crashes(self, calls):
        if self.state in ("running", "deferred"):
            if self.worker:
                self.worker.crash()
            self._fail_try()
        self._work(calls)

    @rule(calls=calls)
    def worker_is_given_up_for_dead(self, calls):
        if self.worker:
            self._dismiss(noticed=None)
            self._fail_try()
        self._work(calls)

    @rule(noticed=st.booleans(), calls=calls)
    def task_is_cleared(self, noticed, calls):
        if self.state not in (None, "deleted"):
            self._dismiss(noticed)
            self.state, self.id, self.max_tries = None, self.id + 1, self.try_number + self.retries
            if self.clear_wipes_the_store:
                self.store = {}
        if calls:
            self._work(calls)

    @rule(state=st.sampled_from(["failed", "failed", "success", "deleted"]), noticed=st.booleans())
    def task_is_marked_or_deleted(self, state, noticed):
        if self.state in WANTS_ITS_JOB:
            self._dismiss(noticed)
            self.state = state
            self.id += state == "deleted"

    @rule(calls=calls)
    def task_times_out(self, calls):
        def time_out(attempt):
            raise TimedOutError

        if self.state in ("running", "deferred"):
            self._doom()
            if self.worker:
                self.worker.crash()
            self._stay(time_out)
        self._work(calls)

    @rule(calls=calls)
    def job_stalls_or_is_slow_to_stop(self, calls):
        if isinstance(self.awaited, Watch):
            stopping = self._report("stuck").job.stopping
            report = self._report("stuck" if stopping else "stalled")
            if not report.job.released:
                self.doomed |= set() if stopping else {report.job.name}
                self._stay(lambda attempt: attempt.finisher.conclude(report))
        self._work(calls)

    @rule(
        how=st.sampled_from([FailureClass.CAPACITY, FailureClass.CODE_ERROR, None]),
        lose_a_reply=st.booleans(),
        calls=calls,
    )
    def job_ends(self, how, lose_a_reply, calls):
        for job in self.engine.live:
            job.end(how)
        self.engine.lost_replies += lose_a_reply
        self._work(calls)
        if lose_a_reply:  # The XCom now lags behind the jobs.
            self.reaper_starts(TO_THE_END)

    @rule(at_once=st.booleans())
    def person_stops_the_job(self, at_once):
        for job in self.engine.live:
            job.stop(PERSON)
            if at_once:
                job.end()

    @rule(fault=st.sampled_from(["outages", "lost_replies", "quota_refusals"]), times=st.integers(1, 3))
    def engine_misbehaves(self, fault, times):
        setattr(self.engine, fault, times)


def test_one_live_job_no_orphan_no_healthy_job_stopped_and_the_right_state():
    budget = settings(
        max_examples=500,
        stateful_step_count=30,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(7)(OneTask), settings=budget)
