"""The task instance that a job belongs to, and the tags that say so."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from urllib.parse import quote, unquote

from airflow_sm_torch.job.fields import TAG_PREFIX

KEY_TAG = TAG_PREFIX + "key"
FINGERPRINT_TAG = TAG_PREFIX + "fingerprint"
# The second half of a fingerprint: of the engine's options that change the work.
SETTINGS_TAG = TAG_PREFIX + "settings"
# The task's max_tries at submission, which rises with each Clear.
ROUND_TAG = TAG_PREFIX + "round"
# On a job that is meant to outlive its task.
DETACHED_TAG = TAG_PREFIX + "detached"
# How earlier releases noted that a task had stopped its own job.
STOPPED_TAG = TAG_PREFIX + "stopped-by-task"

_IDENTITY_TAGS = tuple(TAG_PREFIX + part for part in ("deployment", "dag", "task", "run", "map-index"))
LONGEST_TAG_VALUE = 256


@dataclass(frozen=True)
class Owner:
    deployment: str
    dag_id: str
    task_id: str
    run_id: str
    map_index: int = -1

    def __str__(self) -> str:
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return f"{self.dag_id}.{self.task_id}{index} of run {self.run_id}"

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(astuple(self)).encode()).hexdigest()[:12]

    def to_tags(self) -> dict[str, str]:
        tags = {KEY_TAG: self.key}
        for tag, part in zip(_IDENTITY_TAGS, astuple(self), strict=True):
            text = as_tag_text(str(part))
            for number, start in enumerate(range(0, len(text), LONGEST_TAG_VALUE), 1):
                tags[_piece(tag, number)] = text[start : start + LONGEST_TAG_VALUE]
        return tags

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> Owner | None:
        """None unless the tags spell out a whole identity that matches their key."""
        deployment, dag_id, task_id, run_id, map_index = (_joined(tags, tag) for tag in _IDENTITY_TAGS)
        try:
            owner = cls(deployment, dag_id, task_id, run_id, int(map_index))
        except ValueError:
            return None
        return owner if owner.key == tags.get(KEY_TAG) else None


def as_tag_text(text: str) -> str:
    """Percent-encoding, with "=" for the "%" that tags may not hold."""
    return quote(text, safe=":/+@", errors="replace").replace("~", "%7E").replace("%", "=")


def from_tag_text(text: str) -> str:
    return unquote(text.replace("=", "%"))


def _piece(tag: str, number: int) -> str:
    return tag if number == 1 else f"{tag}.{number}"


def _joined(tags: Mapping[str, str], tag: str) -> str:
    pieces = itertools.takewhile(tags.__contains__, (_piece(tag, number) for number in itertools.count(1)))
    return from_tag_text("".join(tags[piece] for piece in pieces))
