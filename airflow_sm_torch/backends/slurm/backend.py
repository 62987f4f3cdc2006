"""The Slurm back end."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.backends.base import Job, LogPage, LogStream, Pace, Plan, Poll, Submission, unpaced
from airflow_sm_torch.backends.cluster.backend import ClusterBackend
from airflow_sm_torch.backends.cluster.card import JobCard
from airflow_sm_torch.backends.cluster.plan_builder import PlanBuilder
from airflow_sm_torch.backends.slurm.facts import Facts, Inquirer
from airflow_sm_torch.backends.slurm.logs import LogFolder
from airflow_sm_torch.backends.slurm.options import SlurmOptions
from airflow_sm_torch.backends.slurm.script import CLAIM, batch_script
from airflow_sm_torch.backends.slurm.shell import Shell
from airflow_sm_torch.backends.slurm.staging import SharedFiles
from airflow_sm_torch.backends.slurm.status import Judged, check_origin, judge, live_standing
from airflow_sm_torch.backends.slurm.submission import submit, try_out
from airflow_sm_torch.job.errors import (
    EngineError,
    EngineUnreachableError,
    InvalidJobError,
    JobNotFoundError,
    Problem,
)
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.spec import is_s3
from airflow_sm_torch.job.states import JobStatus
from airflow_sm_torch.job.wording import moment


class SlurmBackend(ClusterBackend[SlurmOptions]):
    def __init__(self, place: Place, aws: Aws, defaults: object, shell: Shell, folder: str) -> None:
        super().__init__(place, aws, defaults)
        if not re.fullmatch(r"~?/[^%\\\n,:!]+", folder):
            fix = "Give a path that starts with / or ~/, and holds none of % \\ , : !"
            raise InvalidJobError(Problem("shared_folder", folder, fix))
        self._shell = shell
        self._folder = folder.rstrip("/")
        home, rest = ('"$HOME"', self._folder[1:]) if folder.startswith("~") else ("", self._folder)
        self._jobs = home + shlex.quote(f"{rest}/jobs")
        self._inquirer = Inquirer(shell, self._jobs)

    def resolve(self, job: Job[SlurmOptions], problems: list[Problem]) -> Job[SlurmOptions]:
        job, folder = super().resolve(job, problems), self._folder
        # An offline plan cannot ask another machine for its home folder, and shows ~.
        if folder.startswith("~") and not (job.offline and self.place.conn_id):
            folder = self._shell.run('printf %s "$HOME"').decode() + folder[1:]
        if job.options.container_mounts and not job.spec.image_uri:
            problems.append(Problem.about("container_mounts", "They need image_uri. Give it, or drop them."))
        output_path = job.spec.output_path or f"{folder}/output"
        return replace(job, spec=job.spec.model_copy(update={"output_path": output_path}), resolved=folder)

    def plan(self, job: Job[SlurmOptions], submission: Submission) -> Plan:
        builder, files = PlanBuilder(self.place, job, submission), SharedFiles(job.resolved, job)
        node = {
            # The step's list, since HyperPod's auto-resume may have replaced one of the job's nodes.
            "hosts_variable": "SLURM_STEP_NODELIST",
            "rank_variable": "SLURM_NODEID",
            "scratch_dir": job.options.scratch_dir,
            "stamp_lines": True,
        }
        launch = builder.launch(files.bundle, files.inputs, node, shares_job_folder=True)
        script = batch_script(job, builder.name, files.runtime, self._mounts(job))
        request = {
            "folder": f"{job.resolved}/jobs/{builder.name}",
            "script": script,
            "card": builder.card.model_dump(),
        }
        return builder.plan(request, launch)

    def _mounts(self, job: Job[SlurmOptions]) -> list[str]:
        spec, options = job.spec, job.options
        secrets = [
            place.removeprefix("file://") for place in spec.secrets.values() if place.startswith("file:///")
        ]
        paths = [
            spec.output_path,
            options.checkpoint_dir,
            options.scratch_dir,
            *spec.cluster_inputs.values(),
            *secrets,
        ]
        outside = [
            path for path in paths if path and not is_s3(path) and not path.startswith(f"{job.resolved}/")
        ]
        if spec.image_uri and (odd := next((path for path in outside if re.search("[,:]", path)), None)):
            raise InvalidJobError(
                Problem.about("image_uri", f"Pyxis cannot mount {odd}. Use a path with no , or :")
            )
        return list(dict.fromkeys([job.resolved, *outside]))

    def upload(self, job: Job[SlurmOptions], plan: Plan) -> list[str]:
        try_out(self._shell, plan)
        return SharedFiles(job.resolved, job).stage(self._shell)

    def submit(self, plan: Plan) -> None:
        submit(self._shell, self._jobs, plan)

    def describe(self, name: str) -> JobStatus:
        return self._judged(name).status

    def _judged(self, name: str) -> Judged:
        facts = self._inquirer.about_job(name)
        if facts.files[name]:
            return self._judge(name, facts)
        if any(
            row.folder.endswith(f"/jobs/{name}") and live_standing(row.state)
            for row in facts.queue
            if not facts.folder
        ):
            raise EngineUnreachableError(f"Slurm has a job {name}, but {self._folder} cannot be read.")
        if name.isdigit() and ((facts := self._inquirer.about_id(name)).queue or facts.account):
            return judge(name, facts.now, {}, facts.queue, facts.account)
        raise JobNotFoundError(f"There is no job {name} in {self._folder}/jobs.")

    def _judge(self, name: str, facts: Facts) -> Judged:
        files, queue = facts.files[name], facts.queued_by_name()[name]
        if not queue and facts.origin:
            check_origin(name, files, facts.origin)
        judged = judge(name, facts.now, files, queue, facts.account)
        if judged.ending:
            # The id also turns away a job that Slurm has accepted after all.
            claim = f"id={judged.slurm_id or 'none'}; {CLAIM}"
            self._in_folder(name, f"{claim}; echo {judged.ending} > ended.$$ && mv ended.$$ ended; true")
        return judged

    def add_tag(self, status: JobStatus, key: str, value: str) -> None:
        self._in_folder(status.name, f"echo {shlex.quote(json.dumps({key: value}))} >> tags")

    def names_of(self, key: str, stem: str) -> Collection[str]:
        found = self._shell.run(
            f"cd {self._jobs} 2>/dev/null && grep -ls {key} {shlex.quote(stem)}*/card.json; true"
        )
        return [line.partition("/")[0] for line in found.decode().splitlines()]

    def poll(self, names: Collection[str], cursor: Any, pace: Pace) -> Poll:
        pace()
        facts = self._inquirer.about_queue()
        by_name, by_id = facts.queued_by_name(), {row.id: [row] for row in facts.queue}
        statuses = {}
        for name in names:
            standings = (
                live_standing(row.state, row.reason) for row in by_name.get(name) or by_id.get(name, [])
            )
            if standing := next(filter(None, standings), None):
                statuses[name] = JobCard().status(name, "", standing)
        return Poll.of_all_live(statuses)

    def cancel(self, name: str) -> None:
        with suppress(JobNotFoundError):
            status, slurm_id, _ = self._judged(name)
            if not status.released:
                job = f"{self._jobs}/{shlex.quote(name)}"
                note = f"[ ! -d {job} ] || date +%s > {job}/stop || true"
                self._shell.run(f"scancel --quiet {int(slurm_id or name)} || exit\n{note}")

    def list_jobs(self, *, live_only: bool, pace: Pace = unpaced) -> Iterator[JobStatus]:
        pace()
        facts = self._inquirer.about_all(live_only=live_only)
        queued, statuses = facts.queued_by_name(), []
        for name, files in facts.files.items():
            is_settled = "ended" in files or any(live_standing(row.state) for row in queued.get(name, ()))
            with suppress(EngineUnreachableError, JobNotFoundError):
                # An ending that is not on file takes a closer look, once.
                if is_settled and "card.json" in files:
                    statuses.append(judge(name, facts.now, files, queued.get(name, []), []).status)
                else:
                    statuses.append(self.describe(name))
        wanted = (status for status in statuses if not (live_only and status.released))
        return iter(sorted(wanted, key=lambda status: -(status.created_at or 0)))

    def log_streams(self, name: str) -> list[LogStream]:
        return self._logs(name).streams()

    def read_logs(self, name: str, stream: LogStream, cursor: str | None) -> LogPage:
        return self._logs(name).read(stream, cursor)

    def tail_logs(self, name: str, stream: LogStream, count: int) -> LogPage:
        return self._logs(name).tail(stream, count)

    def _logs(self, name: str) -> LogFolder:
        return LogFolder(self._shell, f"{self._jobs}/{shlex.quote(name)}/logs")

    def read_output(self, name: str, output_uri: str, file: str, largest: int) -> bytes | None:
        if is_s3(output_uri):
            return super().read_output(name, output_uri, file, largest)
        path = shlex.quote(f"{output_uri}/{file}")
        content = self._shell.run(f"[ ! -e {path} ] || head -c {largest + 1} {path}")
        if len(content) > largest:
            raise EngineError(f"{file} in {output_uri} is larger than the limit of {largest:,} bytes.")
        return content or None

    def newest_checkpoint(self, uri: str) -> str | None:
        if is_s3(uri):
            return super().newest_checkpoint(uri)
        newest = self._shell.run(
            f"find {shlex.quote(uri)} -type f -printf '%T@ %p\\n' 2>/dev/null | sort -n | tail -n 1"
        )
        written, _, path = newest.decode(errors="replace").strip().partition(" ")
        return f"{path}, written {moment(float(written))}" if path else None

    def _in_folder(self, name: str, script: str) -> bytes:
        return self._shell.run(f"cd {self._jobs}/{shlex.quote(name)} || exit\n{script}")
