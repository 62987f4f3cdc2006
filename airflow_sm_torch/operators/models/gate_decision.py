"""One try of a gate task."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from airflow_sm_torch.backends.aws import Aws
from airflow_sm_torch.backends.places import parse_handle
from airflow_sm_torch.compat.exceptions import AirflowFailException, AirflowSkipException
from airflow_sm_torch.compat.tasks import run_date, run_due
from airflow_sm_torch.hooks import shown_xcoms
from airflow_sm_torch.hooks.config import is_sensitive, local_root
from airflow_sm_torch.hooks.models import open_registry
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.job.errors import Problem, noting
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.job.validation import validate
from airflow_sm_torch.lifecycle.retry import with_retries
from airflow_sm_torch.operators.arguments.checks import checked
from airflow_sm_torch.operators.common.assets import announce_model
from airflow_sm_torch.operators.common.folders import dag_folder
from airflow_sm_torch.operators.exceptions import RefusedArgumentsError, without_retry
from airflow_sm_torch.operators.models.candidates import HOW_TO_MEND, CandidateChecker, UnsureMetricsError
from airflow_sm_torch.operators.models.inference import Inference, hide_secrets
from airflow_sm_torch.registry.arguments import Candidate, GateArguments, RegistryArguments
from airflow_sm_torch.registry.model_registry import Registry
from airflow_sm_torch.registry.rule import Metrics
from airflow_sm_torch.registry.stores import (
    LOCAL_PLACE,
    PLACES,
    is_in_aws,
    keeps_models,
    local_folder,
)
from airflow_sm_torch.registry.version import ModelEntry, ModelVersion

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_sm_torch.operators.models.base import GateOperatorBase

# Kept with a version, beside those that its rule names. A model package has little room.
_MOST_OTHER_METRICS = 100


def registry_at(where: RegistryArguments, job_place: Place | None) -> Registry:
    place = Place.parse(where.registry) if where.registry else job_place
    if place is None:
        fix = f"The candidate has no job that says where its model belongs. Give {PLACES}."
        raise RefusedArgumentsError(Problem.about("registry", fix))
    # A cluster has no registry of its own.
    place = place if keeps_models(place) else LOCAL_PLACE
    return open_registry(str(place.job(where.model_name)), **_settings(where))


def _settings(where: RegistryArguments) -> dict[str, Any]:
    return {"verify": where.verify, "botocore_config": where.botocore_config}


def _read_candidate(given: object, problems: list[Problem]) -> Candidate:
    if not isinstance(given, Mapping) or "model_uri" not in given:
        fix = (
            "Give one training task's result, as in candidate=train.output, which has model_uri and metrics."
        )
        # A plan is no result, and too much to show.
        problems.append(Problem("candidate", given, fix).hidden_if(isinstance(given, Mapping)))
        return Candidate()
    candidate, found = validate(Candidate, given, is_sensitive)
    problems += [replace(each, argument=f"candidate.{each.argument}") for each in found]
    return candidate or Candidate()


class GateDecision:
    def __init__(self, gate: GateOperatorBase, context: Context) -> None:
        self._gate = gate
        self._context = context
        problems: list[Problem] = []
        self._candidate = _read_candidate(gate.candidate, problems)
        self._job: Handle | None = None
        if self._candidate.job_handle:
            with noting(problems):
                self._job = parse_handle(self._candidate.job_handle, "candidate.job_handle")
        values = {name: getattr(gate, name) for name in GateArguments.model_fields}
        secrets = hide_secrets(values["inference_environment"])
        try:
            self._arguments = checked(GateArguments, values, problems)
        except RefusedArgumentsError as error:
            raise RefusedArgumentsError(*map(secrets.hidden_in, error.problems)) from None
        with without_retry():
            self._inference = Inference(self._arguments, dag_folder(gate), gate.log, self._aws)

    @property
    def _metrics(self) -> Metrics:
        return self._candidate.metrics or {}

    @without_retry()
    def decide(self) -> dict[str, Any]:
        registry = registry_at(self._arguments, self._job.place if self._job else None)
        shown_xcoms.push(self._context["ti"], "model_registry", registry.address)
        self._candidate = self._examined(registry)
        if shortcoming := self._candidate.shortcoming:
            self._publish(registry, None, None, [shortcoming])
            self._refuse(f"The candidate for {registry.address} is refused. {shortcoming}")

        entry = self._inference.described_in(self._entry())
        version = self._register(registry, entry, min(entry.dated, run_due(self._context)))
        champion = with_retries()(registry.champion)
        name = f"Version {version.version} of {registry.address}"
        if not version.accepted:
            reasons = version.reasons or ["It was rolled back, or a person withdrew its approval."]
            self._publish(registry, version, champion, reasons)
            stays = f" The champion is version {champion.version}." if champion else ""
            self._refuse(f"{name} is refused. {' '.join(reasons)}{stays}")
        self._publish(registry, version, champion, [])
        if champion and champion.version > version.version:
            # Its event, or a task downstream, would put an older model in the champion's place.
            self._end(
                AirflowSkipException, f"{name} passed, and version {champion.version} has since replaced it."
            )
        metric = self._arguments.metric
        self._gate.log.info("%s is the champion, with %s=%s.", name, metric, version.metrics.get(metric))
        self._inference.report(version)
        return self._announce(registry, version)

    def _register(self, registry: Registry, entry: ModelEntry, since: datetime) -> ModelVersion:
        if self._inference.code:
            if known := with_retries()(registry.submitted, entry, since=since):
                return known
            # Before the verdict: another gate may promote the version, or a person approve it, at any time.
            folder = local_folder(Handle.parse(registry.address), local_root()) / "serving"
            entry = with_retries()(self._inference.packed, entry, folder)
        return with_retries()(registry.submit, entry, since=since, image=self._image)

    def _aws(self) -> Aws | None:
        """The connection that reaches the model: its job's, or else the registry's."""
        named = self._arguments.registry
        places = (self._job.place if self._job else None, Place.parse(named) if named else None)
        place = next((place for place in places if place and is_in_aws(place)), None)
        return hook_at(place, **_settings(self._arguments)).aws if place else None

    def _examined(self, registry: Registry) -> Candidate:
        checker = CandidateChecker(
            self._gate.log, Handle.parse(registry.address).place, **_settings(self._arguments)
        )
        try:
            return checker.examined(self._candidate)
        except UnsureMetricsError as error:
            self._end(
                UnsureMetricsError,
                f"The candidate for {registry.address} is not judged. {error} {HOW_TO_MEND}",
            )

    def _entry(self) -> ModelEntry:
        rule, ti, run = self._arguments.rule, self._context["ti"], self._context["dag_run"]
        others = (name for name in self._metrics if name not in rule.names)
        kept = {*rule.names, *itertools.islice(others, _MOST_OTHER_METRICS)}
        return ModelEntry(
            model_uri=self._candidate.model_uri,
            metrics={name: value for name, value in self._metrics.items() if name in kept},
            job_handle=self._candidate.job_handle,
            dag_id=ti.dag_id,
            run_id=ti.run_id,
            dated=run_date(self._context),
            run_began=run.start_date or run_due(self._context),
            rule=rule,
        )

    def _image(self) -> str | None:
        from airflow_sm_torch.registry.image import inference_twin, newest_inference_image, training_image

        if self._arguments.inference_image_uri:
            return self._arguments.inference_image_uri
        image = None
        if self._job and is_in_aws(self._job.place):
            hook = hook_at(self._job.place, **_settings(self._arguments))
            image = training_image(hook.aws, self._job.name)
            region = str(hook.place.region)
            if image and (twin := inference_twin(image, region)):
                return twin
            if image and self._inference.code and (newest := newest_inference_image(image, region)):
                self._gate.log.warning(
                    "No inference image is known for the job's PyTorch, so the model package names the "
                    "newest one, %s. If the model needs a later PyTorch, set inference_image_uri.",
                    newest,
                )
                return newest
        self._gate.log.warning(
            "The model package names %s. To deploy it, set inference_image_uri to an image that serves.",
            f"the job's own image, {image}" if image else "no image",
        )
        return image

    def _publish(
        self,
        registry: Registry,
        version: ModelVersion | None,
        champion: ModelVersion | None,
        reasons: list[str],
    ) -> None:
        # An earlier try may have had another rule.
        rule = (version.rule if version else None) or self._arguments.rule
        rival = version.verdict.rival if version and version.verdict else None
        decision = {
            "promoted": not reasons,
            "reasons": reasons,
            "version": version.version if version else None,
            "metric": rule.metric,
            "direction": rule.direction,
            "value": (version.metrics if version else self._metrics).get(rule.metric),
            "champion_version": rival.version if rival else None,
            "champion_value": rival.value if rival else None,
            "is_champion": bool(version and champion and version.version == champion.version),
            "job_handle": self._candidate.job_handle,
            "model_uri": self._candidate.model_uri,
            "model_registry": registry.address,
        }
        shown_xcoms.push(self._context["ti"], "gate_decision", decision)

    def _refuse(self, message: str) -> NoReturn:
        self._end(
            AirflowFailException if self._arguments.on_refusal == "fail" else AirflowSkipException, message
        )

    def _end(self, kind: type[BaseException], message: str) -> NoReturn:
        # Airflow folds an exception's text away, in the group that follows the task's own lines.
        self._gate.log.warning("%s", message)
        raise kind(message) from None

    def _announce(self, registry: Registry, version: ModelVersion) -> dict[str, Any]:
        result = {
            "model_registry": registry.address,
            **version.model_dump(include={"version", "model_uri", "model_package_arn", "job_handle"}),
            "metrics": self._metrics | version.metrics,
            **version.serving,
        }
        announce_model(self._gate, self._context, result)
        return result
