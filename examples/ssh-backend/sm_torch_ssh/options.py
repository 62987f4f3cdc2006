"""What a task gives as `options`, and what it cannot ask of this back end."""

from collections.abc import Iterator

from airflow_sm_torch.backend_api import ClusterOptions, JobSpec, Problem, option


class SshOptions(ClusterOptions):
    runs_several_nodes = False

    stop_grace: int = option(120, "Seconds between SIGTERM and SIGKILL at a stop.", changes="nothing")

    def conflicts(self, spec: JobSpec) -> Iterator[Problem]:
        yield from super().conflicts(spec)
        if self.stop_grace < 0:
            yield Problem("stop_grace", self.stop_grace, "Give 0 or more.")
        for name in ("image_uri", "image_repo"):
            if value := getattr(spec, name):
                yield Problem(name, value, "This back end runs no image. Drop it, and set the option python.")
        for name in ("gpus", "cpus", "memory_gib"):
            if value := getattr(self, name):
                yield Problem(name, value, "A job may use the whole machine. Drop it.")
