"""A job is a folder on the machine, and a detached process that holds a lock in it."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from airflow_sm_torch import backend_api as api
from sm_torch_ssh.options import SshOptions
from sm_torch_ssh.status import Files, status_of

_HOST = "localhost"
_TAKEN = 73
# The folder is filled and locked under another name. Its renaming is the one step that makes the job: it
# fails if the name is taken, and a connection that breaks cannot leave half a job.
_SUBMIT = """\
trap '' HUP PIPE
set -e
mkdir -p {jobs}
draft=$(mktemp -d {jobs}/.draft-XXXXXXXX)
trap 'rm -rf "$draft"' EXIT
cd "$draft"
mkdir logs state
(umask 077; printf %s {launch} > job.json)
printf %s {wrapper} > wrapper.py
printf '%s\\n' {card} > state/card
date +%s.%N > state/created
exec 9> alive
flock 9
mv -T "$draft" {folder} || {{ [ -e {folder} ] && exit {taken}; exit 1; }}
JOB_HOSTS={host} JOB_RANK=0 setsid --fork {command} > logs/node.log 2>&1
"""
# The lock is tried first: a wrapper that is gone by then has written all that it ever will.
_LOOK = """\
[ -e {jobs} ] || exit 0
cd {jobs} || exit
for job in {names}; do
    [ -d "$job" ] || continue
    {skip}
    flock --shared --nonblock "$job/alive" echo "$job/state/lock:free" || [ $? = 1 ] || exit 1
    grep --text --with-filename '' "$job"/state/* || exit
done
"""


class SshBackend(api.ShellBackend[SshOptions]):
    def plan(self, job: api.Job[SshOptions], submission: api.Submission) -> api.Plan:
        builder, files = api.PlanBuilder(self.place, job, submission), api.Uploads(job.resolved, job)
        node = {"hosts_variable": "JOB_HOSTS", "rank_variable": "JOB_RANK", "stamp_lines": True}
        python, folder = job.options.python or "python3", f"{job.resolved}/jobs/{submission.name}"
        wrapper = [python, "wrapper.py", str(job.spec.max_run), str(job.options.stop_grace)]
        request = {
            "command": [*wrapper, python, files.runtime, f"{folder}/job.json"],
            "card": builder.card.model_dump(),
        }
        plan = builder.plan(request, builder.launch(files.bundle, files.inputs, node))
        return replace(plan, machines=f"the machine of {self.place.conn_id}")

    def upload(self, job: api.Job[SshOptions], plan: api.Plan) -> list[str]:
        python = plan.request["command"][0]
        if self.shell.attempt(f"cd / && {shlex.quote(python)} -c ''").code:
            fix = "The machine cannot run it. Give the full path of the Python that has torch."
            raise api.InvalidJobError(api.Problem("python", python, fix))
        return api.Uploads(job.resolved, job).stage(self.shell)

    def submit(self, plan: api.Plan) -> None:
        script = _SUBMIT.format(
            jobs=self.jobs_folder,
            folder=self.job_folder(plan.name),
            launch=shlex.quote(json.dumps(plan.launch)),
            wrapper=shlex.quote(Path(__file__).with_name("wrapper.py").read_text()),
            card=shlex.quote(json.dumps(plan.request["card"])),
            command=shlex.join(plan.request["command"]),
            host=_HOST,
            taken=_TAKEN,
        )
        outcome = self.shell.attempt(script)
        if outcome.code == _TAKEN:
            raise api.NameTakenError(f"{self.folder}/jobs/{plan.name} exists.")
        if outcome.code:
            raise api.EngineUnreachableError(outcome.complaint)

    def describe(self, name: str) -> api.JobStatus:
        for status in self._look(shlex.quote(name)):
            return status
        raise api.JobNotFoundError(f"There is no job {name} in {self.folder}/jobs.")

    def list_jobs(self, *, live_only: bool, pace: api.Pace = api.unpaced) -> Iterator[api.JobStatus]:
        pace()
        found = self._look("*", skip='[ ! -e "$job/state/ended" ] || continue' if live_only else "")
        wanted = (status for status in found if not (live_only and status.released))
        return iter(sorted(wanted, key=lambda status: status.created_at or 0, reverse=True))

    def cancel(self, name: str) -> None:
        # A file, and not a signal: after a restart, the wrapper's id may be another process's.
        state = f"{self.job_folder(name)}/state"
        self.shell.run(f"[ ! -e {state} ] || [ -e {state}/ended ] || date > {state}/stop")

    def add_tag(self, status: api.JobStatus, key: str, value: str) -> None:
        line = shlex.quote(json.dumps({key: value}))
        self.shell.run(f"printf '%s\\n' {line} >> {self.job_folder(status.name)}/state/tags")

    def log_streams(self, name: str) -> list[api.LogStream]:
        return [api.LogStream(file, _HOST) for file in self.log_files(name)]

    def _look(self, names: str, skip: str = "") -> list[api.JobStatus]:
        """`names` is a word of the shell. One command reads all the jobs that it matches."""
        jobs: dict[str, Files] = {}
        answer = self.shell.run(_LOOK.format(jobs=self.jobs_folder, names=names, skip=skip))
        for line in answer.decode(errors="replace").splitlines():
            path, _, text = line.partition(":")
            name, _, file = path.partition("/state/")
            jobs.setdefault(name, {}).setdefault(file, []).append(text)
        return [status_of(name, files) for name, files in jobs.items()]
