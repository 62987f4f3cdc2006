"""A task's arguments, checked as far as they can be with no file and no engine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_sm_torch.backends.capabilities import unsupported
from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.backends.registry import options_model
from airflow_sm_torch.job.channels import channel_at, is_on_cluster, location
from airflow_sm_torch.job.conflicts import conflicts_in
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.job.spec import INPUT_FOLDER, JobSpec
from airflow_sm_torch.job.validation import validate

if TYPE_CHECKING:
    from airflow_sm_torch.job.secrets import IsSensitive, Secrets


class CheckedArguments(NamedTuple):
    """`spec` and `options` lack the values that `problems` name, and are None if they cannot do without."""

    backend: str
    spec: JobSpec | None
    options: EngineOptions | None
    # What the hook is built with, beside the connection.
    settings: dict[str, Any]
    find_secrets: Callable[[], Secrets]
    problems: list[Problem]

    @property
    def secrets(self) -> Secrets:
        return self.find_secrets()


def check_arguments(
    backend: str,
    common: Mapping[str, Any],
    engine: object,
    is_sensitive: IsSensitive,
    not_yet_known: Collection[str] | None = None,
    known_secrets: Collection[str] = (),
) -> CheckedArguments:
    """Check everything, or, if `not_yet_known` names arguments that are to come, the rest."""
    problems: list[Problem] = []
    if not isinstance(engine, Mapping):
        problems.append(Problem.about("options", "Give a dict."))
        engine = {}
    given = {**common, **engine}

    @functools.cache
    def secrets() -> Secrets:
        """On first use, since the parse of a sound DAG has no need of them."""
        from airflow_sm_torch.job.secrets import Secrets

        return Secrets.among(given, is_sensitive, known_secrets)

    partial = not_yet_known is not None
    spec, found = validate(JobSpec, common, is_sensitive, partial=partial)
    problems += found
    try:
        model = options_model(backend)
    except InvalidJobError as error:
        problems += error.problems
        return CheckedArguments(backend, spec, None, {}, secrets, list(map(secrets().hidden_in, problems)))

    options, found = validate(model, engine, is_sensitive, partial=partial)
    problems += found
    settings = connection_settings(options, is_sensitive, problems)
    absent = {*(not_yet_known or ()), *(problem.parameter for problem in problems)}
    conflicts = [*conflicts_in(spec), *_reasons_not_to_skip(spec)] if spec else []
    substitute = options and options.runs_on()
    if spec and options:
        spec = _with_inputs(spec, options, problems)
        if substitute:
            # A trial elsewhere is meant to find slips in these options too.
            conflicts += options.conflicts(spec)
            options = options_model(substitute)()
        conflicts += [*options.conflicts(spec), *unsupported(spec, options)]
    # An absent value's default stands in for it, and a conflict with that is none.
    problems += [each for each in conflicts if absent.isdisjoint((each.parameter, *each.depends_on))]
    problems = [secrets().hidden_in(problem) for problem in problems]
    return CheckedArguments(substitute or backend, spec, options, settings, secrets, problems)


def connection_settings(
    options: EngineOptions | None, is_sensitive: IsSensitive, problems: list[Problem]
) -> dict[str, Any]:
    settings = options.connection_settings() if options else {}
    for name, value in settings.items():
        from airflow_sm_torch.job.secrets import secret_values  # Most parses of a DAG have no settings.

        if name == "botocore_config" and (value.get("proxies") or secret_values(value, is_sensitive)):
            fix = "It would be stored with the trigger. Put proxies in the connection's config_kwargs."
            problems.append(Problem.about(name, fix))
        elif secret_values({name: value}, is_sensitive):
            fix = "It holds a secret, which would be stored with the trigger. Put that in a connection."
            problems.append(Problem.about(name, fix))
    return settings


def _reasons_not_to_skip(spec: JobSpec) -> Iterator[Problem]:
    if spec.skip_if_unchanged and not spec.wait_for_completion:
        fix = "With wait_for_completion=False the task never learns of a success. Drop one."
        yield Problem("skip_if_unchanged", True, fix)
    for name, channel in spec.inputs.items() if spec.skip_if_unchanged else ():
        kind = channel["DataSource"].get("S3DataSource", {}).get("S3DataType", "S3Prefix")
        if location(channel) is None or is_on_cluster(location(channel)) or kind != "S3Prefix":
            fix = f"The content of inputs[{name!r}] cannot be compared. Give an S3 prefix or a local path."
            yield Problem("skip_if_unchanged", True, fix)


def _with_inputs(spec: JobSpec, options: EngineOptions, problems: list[Problem]) -> JobSpec:
    added = options.inputs()
    for name in added.keys() & spec.inputs.keys():
        problems.append(Problem.about(f"inputs[{name!r}]", "model_uri fills that channel. Rename one."))
    for name in spec.file_inputs:
        if name in spec.inputs or name in added:
            problems.append(Problem.about(f"inputs[{name!r}]", "files fills that channel. Rename one."))
        added[name] = channel_at(INPUT_FOLDER + name)
    return spec.model_copy(update={"inputs": {**spec.inputs, **added}})
