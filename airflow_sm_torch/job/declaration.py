"""How an argument is declared: once, with all that the rest of the code must know of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

# "work": what the job computes, so a job with another value neither resumes nor is skipped.
# "result": only what the job gives, so it resumes, but is not skipped.
Changes = Literal["work", "result", "nothing"]
# "values": its keys are names that the user chose, which say nothing of their values.
# "nowhere": it holds references or regexes, whatever they are called.
SecretsIn = Literal["anywhere", "values", "nowhere"]


class Traits(NamedTuple):
    changes: Changes
    # Of a dict of which only some keys count as work: those keys, nested alike, each ending in True.
    work_parts: Mapping[str, Any] | None = None
    secrets_in: SecretsIn = "anywhere"
    # Whether the nodes run or read it, and so must be told to mask the secrets in it.
    reaches_nodes: bool = False
    # Whether it has no effect when an image starts its own entry point.
    needs_runtime: bool = False
    # Whether the hook is built with it. It is then stored with the trigger, and may hold no secret.
    is_connection_setting: bool = False
    # For editors: what a DAG may give, as a type expression, where that is more than the field's type.
    accepts: str | None = None


def argument(
    default: Any,
    description: str,
    *,
    changes: Changes,
    needs_runtime: bool,
    secrets_in: SecretsIn = "anywhere",
    reaches_nodes: bool = False,
    accepts: str | None = None,
) -> Any:
    """A field of `JobSpec`. The operators' keywords, templating and the reference follow from it."""
    traits = Traits(
        changes,
        secrets_in=secrets_in,
        reaches_nodes=reaches_nodes,
        needs_runtime=needs_runtime,
        accepts=accepts,
    )
    return _field(default, description, traits)


def option(
    default: Any,
    description: str,
    *,
    changes: Changes,
    work_parts: Mapping[str, Any] | None = None,
    reaches_nodes: bool = False,
    is_connection_setting: bool = False,
    accepts: str | None = None,
) -> Any:
    """A field of a back end's options. With `...` for a default, it is required."""
    traits = Traits(
        changes,
        work_parts,
        reaches_nodes=reaches_nodes,
        is_connection_setting=is_connection_setting,
        accepts=accepts,
    )
    return _field(default, description, traits)


def _field(default: Any, description: str, traits: Traits) -> Any:
    # Pydantic's place for extras. In `Annotated`, each would slow the building of its model.
    extra: Any = {"traits": traits}
    return Field(default, description=description, json_schema_extra=extra)


def traits_of(field: FieldInfo) -> Traits | None:
    extra: Any = field.json_schema_extra
    return extra.get("traits") if isinstance(extra, dict) else None


def declared(model: type[BaseModel]) -> dict[str, Traits]:
    """A field with no traits counts as work: to train once too often is better than to skip changed work."""
    return {name: traits_of(field) or Traits("work") for name, field in model.model_fields.items()}


def names_where(model: type[BaseModel], holds: Callable[[Traits], bool]) -> list[str]:
    return [name for name, traits in declared(model).items() if holds(traits)]
