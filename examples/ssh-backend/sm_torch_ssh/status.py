"""A job's status, from its lock and the files in its folder `state`."""

from airflow_sm_torch import backend_api as api

# A file's name -> its lines. "lock" is there if the lock is free.
Files = dict[str, list[str]]

_LOST = api.failed("The machine restarted, or the job's wrapper was killed.", api.FailureClass.INFRASTRUCTURE)
_ENDINGS = {"0": api.COMPLETED, "stopped": api.STOPPED, "timeout": api.TIMED_OUT}
# The runtime has had SIGTERM from someone else, as at a shutdown.
_ENDINGS["143"] = api.failed("The job was sent SIGTERM.", api.FailureClass.INFRASTRUCTURE)


def status_of(name: str, files: Files) -> api.JobStatus:
    card = api.JobCard.parse("".join(files.get("card", ()))).with_added_tags(files.get("tags", ()))
    steps = [(api.TRAINING, float(at)) for at in files.get("created", ())]
    if "lock" not in files:
        standing = api.BEING_STOPPED if "stop" in files else api.IN_TRAINING
    elif "ended" not in files:
        standing = _LOST
    else:
        at, ending = files["ended"][0].split()
        # A negative code is the signal that has killed the runtime itself.
        kind = api.FailureClass.INFRASTRUCTURE if ending.startswith("-") else api.FailureClass.CODE_ERROR
        standing = _ENDINGS.get(ending) or api.failed(f"The job ended with code {ending}.", kind)
        steps.append((standing.phase, float(at)))
    return card.status(name, name, standing, steps)
