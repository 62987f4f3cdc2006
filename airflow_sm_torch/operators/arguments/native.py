"""Keeps text as text in a DAG with `render_template_as_native_obj`.

Jinja reads whatever such a template gives as a Python literal, if it can. That makes 3.1 of "3.10", and a
dict of JSON text. A template that gives an object, and not text, is left alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, get_args, get_origin

from jinja2.nativetypes import NativeEnvironment, native_concat

from airflow_sm_torch.job.spec import JobSpec
from airflow_sm_torch.runtime.arguments import as_argument

# Given a template's text, the literal that it reads as, and whether it is one string param's own value.
_Rule = Callable[[str, object, bool], bool]


def _always(text: str, literal: object, is_param: bool) -> bool:
    """But quotes around a template are Jinja's own way to keep text."""
    return is_param or not isinstance(literal, str)


def _if_digits_change(text: str, literal: object, is_param: bool) -> bool:
    """A field that takes a number reads it from text too."""
    return isinstance(literal, int | float | complex | bytes) and str(literal) != text.strip()


def _if_the_script_could_tell(text: str, literal: object, is_param: bool) -> bool:
    return is_param or not (isinstance(literal, str) or _spelled(literal) == text)


def _if_the_function_could_tell(text: str, literal: object, is_param: bool) -> bool:
    """As in any @task, a template may spell out a list or a dict."""
    return is_param or _if_digits_change(text, literal, is_param)


def _spelled(literal: object) -> str | None:
    try:
        return None if isinstance(literal, tuple | set | bytes | complex) else as_argument(literal)
    except TypeError:
        return None


def keeping_text(environment: Any, operator: object, content: object) -> Any:
    """The environment to render `content` with, which is one of the operator's arguments or a part of one."""
    if not isinstance(environment, NativeEnvironment):
        return environment
    rules = (rule for value, rule in _places(operator) if value is content)
    # A whole argument in one template is a dict or a list, and no text.
    rule = next(rules, None) if isinstance(content, Mapping | list | tuple) else None
    is_ours = "from_string" in vars(environment)
    if is_ours and rule is None:  # A part keeps the rule of its whole.
        return environment
    original: Any = environment.linked_to if is_ours else environment
    overlay: Any = original.overlay()
    overlay.from_string = functools.partial(_template, original, rule or _if_digits_change)
    return overlay


def _places(operator: object) -> Iterator[tuple[object, _Rule]]:
    yield getattr(operator, "hyperparameters", None), _if_the_script_could_tell
    for name in ("op_args", "op_kwargs"):
        yield getattr(operator, name, None), _if_the_function_could_tell
    for name in (*_collections_of_text(), "inference_environment"):
        yield getattr(operator, name, None), _always
    if isinstance(server := getattr(operator, "server", None), Mapping):
        yield from ((server.get(name), _always) for name in ("command", "environment"))


@functools.cache
def _collections_of_text() -> list[str]:
    items = {
        name: get_args(field.annotation)[-1]
        for name, field in JobSpec.model_fields.items()
        if get_origin(field.annotation) in (list, dict)
    }
    kinds = {
        name: get_args(item)[0] if get_origin(item) is Annotated else item for name, item in items.items()
    }
    return [name for name, kind in kinds.items() if kind is str]


def _template(environment: Any, keeps_text: _Rule, source: str) -> Any:
    template = environment.from_string(source)
    render = template.root_render_func

    def pieces(context: Any) -> Iterator[Any]:
        given = list(render(context))
        if len(given) > 1 or (given and isinstance(given[0], str)):
            text, params = "".join(map(str, given)), context.get("params") or {}
            is_param = any(isinstance(params[key], str) and params[key] == text for key in params)
            if keeps_text(text, native_concat([text]), is_param and "params" in source):
                given = [repr(text)]  # The literal that reads as this very text.
        yield from given

    template.root_render_func = pieces
    return template
