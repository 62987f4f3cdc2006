"""Whether two jobs do the same work."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from airflow_sm_torch.backends.base import Job
from airflow_sm_torch.job.channels import is_s3, location
from airflow_sm_torch.job.declaration import Changes, declared, names_where
from airflow_sm_torch.job.handle import Place
from airflow_sm_torch.job.owner import FINGERPRINT_TAG, SETTINGS_TAG
from airflow_sm_torch.job.secrets import MASK
from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.lifecycle.submit.code_hash import code_hash
from airflow_sm_torch.runtime.arguments import named_arguments
from airflow_sm_torch.runtime.secrets.credential_names import is_doubtful, is_unguessable
from airflow_sm_torch.runtime.secrets.credentials import SecretMatch, find, replaced, texts_in

# Gives the digest of the objects under an S3 URI.
DigestOf = Callable[[str], str]
# Where a decorated function stands in its DAG file, which matters only to tracebacks.
_FUNCTION_PLACE = "SM_TORCH_FUNCTION_PLACE"
# These enter the digest by their content, or under keys that stored digests fix. Any other argument enters it
# by its name, as its declaration says.
_HASHED_APART = {
    *("entry_point", "arguments", "hyperparameters", "environment", "image_uri", "requirements"),
    *("source_dir", "dependencies", "files", "git_config", "inputs"),
    *("instance_count", "processes_per_instance", "metric_definitions"),
}
_PLACE_OF_CHANNEL = {"ChannelName", "DataSource", "S3Uri", "S3DataType", "InputMode"}
# Stands for a secret that no key marks. No argument can hold it, though one can hold the mask.
_COPY = "\0"
_MOST_TRIED_SECRETS = 8


class Fingerprint:
    """A job's work, less its secrets' own characters.

    It has two digests, since `digest` must stay what earlier releases have stored: they had no `settings`.
    """

    def __init__(self, job: Job[Any], facts: Mapping[str, object], ignored_input: str | None = None) -> None:
        self._job, self._facts = job, facts
        self._recipe, self._settings = _recipe(job), _settings(job, ignored_input)
        self._in_recipe, self._in_settings = _secrets(job, self._recipe), _secrets(job, self._settings)
        self.digest = _hashed({**_without(self._recipe, self._in_recipe), **facts})
        self.settings = _hashed(_without(self._settings, self._in_settings))

    @property
    def tags(self) -> dict[str, str]:
        return {FINGERPRINT_TAG: self.digest, SETTINGS_TAG: self.settings}

    def matches(self, digest: str | None, settings: str | None) -> bool:
        if settings is not None:
            return (digest, settings) == (self.digest, self.settings)
        return digest == self.digest or any(digest == each for each in self._earlier_digests())

    def caveat(self, settings: str | None) -> str:
        """Sentences that name what a match has not compared, each after a space. No value is in them."""
        secrets = [*map(self._name, (*self._in_recipe, *self._in_settings))]
        secrets += [f"secrets.{name}" for name in self._job.spec.secrets]
        text = f" Secrets are not compared: {', '.join(dict.fromkeys(secrets))}." if secrets else ""
        if settings is None and self._settings:
            text += f" An earlier release ran that job, and kept no record of: {', '.join(self._settings)}."
        return str(self._job.secrets.without_values(text))

    def _earlier_digests(self) -> Iterator[str]:
        """Earlier releases knew fewer secrets, and compared the others.

        Where they left out more than a secret, nothing matches: that work cannot be known to be the same.
        """
        found = self._in_recipe
        counts = range(len(found) + 1) if len(found) <= _MOST_TRIED_SECRETS else (0, len(found))
        for known in itertools.chain.from_iterable(itertools.combinations(found, count) for count in counts):
            yield _hashed({**replaced(self._recipe, ((each, MASK) for each in known)), **self._facts})

    def _name(self, found: SecretMatch) -> str:
        names = [step for step in found.steps if isinstance(step, str)]
        if names == ["argv"]:
            spec = self._job.spec
            index = found.steps[1] - len(spec.arguments)
            keys = [key for key, _ in named_arguments(spec.given_hyperparameters, spec.argument_style)]
            names = ["hyperparameters", keys[index]] if index >= 0 else []
        place = ".".join(names) or f"arguments[{found.steps[1]}]"
        return place if place.endswith(found.key.lstrip("-")) else f"{place} ({found.key})"


def fingerprint(job: Job[Any]) -> Fingerprint:
    """Matches if one job may go on from the other's checkpoints.

    Covers code, arguments and inputs. Leaves out resources, limits, secrets and the job's name.
    """
    local = job.sources.inputs
    inputs = {
        name: local[name].content.digest if name in local else channel["DataSource"]
        for name, channel in job.spec.inputs.items()
    }
    code = code_hash(job.sources.bundle) if job.sources.bundle else job.spec.source_dir
    return Fingerprint(job, {**_files(job), "code": code, "inputs": inputs})


def content_hash(
    job: Job[Any], place: Place, code: str, digest_of: DigestOf, ignored: str | None
) -> Fingerprint:
    """Matches if a second job would only repeat the first. Inputs count by content, wherever they lie."""
    spec, local = job.spec, job.sources.inputs
    inputs = {
        name: local[name].content.digest if name in local else digest_of(str(location(channel)))
        for name, channel in spec.inputs.items()
        if name != ignored
    }
    facts = {
        **_files(job),
        "code": code,
        "inputs": inputs,
        "place": str(place),
        "framework": job.options.model_dump(include={"framework_version", "py_version"}),
        # The number of ranks sets the size of a batch.
        "ranks": [spec.instance_count, spec.processes_per_instance],
        "metrics": spec.metric_definitions,
        **_given(spec, "result"),
        **_options(job, "result"),
    }
    return Fingerprint(job, facts, ignored)


def _recipe(job: Job[Any]) -> dict[str, Any]:
    spec, sources = job.spec, job.sources
    return {
        "image": spec.image_uri,
        "entry_point": sources.entry_point,
        "requirements": [sources.requirements_file, sources.packages],
        "argv": spec.argv,
        "environment": {name: value for name, value in spec.environment.items() if name != _FUNCTION_PLACE},
        **_given(spec, "work"),
    }


def _given(spec: JobSpec, changes: Changes) -> dict[str, Any]:
    """Without defaults, so that a new argument leaves the stored fingerprints as they are."""
    names = set(names_where(type(spec), lambda traits: traits.changes == changes)) - _HASHED_APART
    return spec.model_dump(include=names, exclude_defaults=True)


def _options(job: Job[Any], changes: Changes) -> dict[str, Any]:
    fields = type(job.options).model_fields
    return {
        name: _picked(value, traits.work_parts or True)
        for name, traits in declared(type(job.options)).items()
        if traits.changes == changes and (value := getattr(job.options, name)) != fields[name].default
    }


def _files(job: Job[Any]) -> dict[str, object]:
    """Whole, like those of the bundle: they may be code, in which `token = x` is no secret."""
    return {"files": job.spec.absolute_files} if job.spec.absolute_files else {}


def _settings(job: Job[Any], ignored_input: str | None) -> dict[str, Any]:
    spec = job.spec
    channels = {}
    for name, channel in spec.inputs.items():
        fields = {**channel, **channel["DataSource"].get("S3DataSource", {})}
        if name != ignored_input and (kept := fields.keys() - _PLACE_OF_CHANNEL):
            channels[name] = {key: fields[key] for key in kept}
    # A bundle shows whether it has a requirements.txt to turn off. Code in S3 does not.
    is_bare = spec.requirements == [] and is_s3(spec.source_dir)
    given = {**_options(job, "work"), "inputs": channels, "requirements": is_bare or None}
    return {name: value for name, value in given.items() if value not in (None, {}, [])}


def _picked(value: Any, wanted: Any) -> Any:
    if wanted is True or not isinstance(value, Mapping | list):
        return value
    if isinstance(value, list):
        return [part for item in value if (part := _picked(item, wanted))]
    return {key: part for key in wanted if key in value and (part := _picked(value[key], wanted[key]))}


def _secrets(job: Job[Any], work: Mapping[str, Any]) -> list[SecretMatch]:
    """Each in the place that makes it one. Elsewhere its text may be chance, unless it looks generated."""
    found = [each for each in find(work, job.secrets.is_sensitive) if "metric_definitions" not in each.steps]
    # To train once too often is better than to skip changed work.
    found = [each for each in found if not is_doubtful(each.key) or is_unguessable(each.plain)]
    marked = {(each.steps, each.start, each.end) for each in found}
    for secret in filter(is_unguessable, job.secrets.values):
        for steps, text in texts_in(work):
            places = ((steps, *match.span()) for match in re.finditer(re.escape(secret), text))
            found += [SecretMatch(*place, "", secret, secret) for place in places if place not in marked]
    return found


def _without(work: dict[str, Any], secrets: list[SecretMatch]) -> dict[str, Any]:
    return dict(replaced(work, ((found, MASK if found.key else _COPY) for found in secrets)))


def _hashed(work: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(work, sort_keys=True, default=str).encode()).hexdigest()[:32]
