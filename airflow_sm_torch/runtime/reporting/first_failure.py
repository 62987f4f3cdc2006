"""Picks the cause of a job's failure from the messages of all its nodes."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, Sequence

_LEFT_EARLY = (
    "Every rank must call the same collectives. Look for a return, break or exit that only some ranks "
    "take, and for ranks that get fewer batches than others."
)


def first_failure(by_host: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, Any] | None:
    """Return a failure message. ``by_host`` has each node's last messages, in order."""
    failures = [
        {**each, "host": host} for host, said in by_host.items() for each in said if each["kind"] == "failure"
    ]
    # A rank that only lost its peer is never the cause, whatever the hosts' clocks say.
    first = min(failures, key=lambda failure: (failure["secondary"], failure["time"]), default=None)
    waiting = [failure for failure in failures if failure["rank"] is not None]
    if first is None or not (first["secondary"] and waiting):
        return first
    left = min(_ranks_that_left(by_host), key=lambda each: each["time"], default=None)
    if left is None:
        return first
    witness = min(waiting, key=lambda failure: failure["time"])
    who = f"Rank {left['rank']} on {left['host']}"
    return {
        **witness,
        **left,
        "kind": "failure",
        "summary": f"{who} exited with code 0 while other ranks waited for it",
        "detail": f"{witness['summary']}\n{witness['detail']}",
        "hint": _LEFT_EARLY,
        "failure_class": None,
    }


def as_text(failure: Mapping[str, Any]) -> str:
    return "\n".join(filter(None, (failure["summary"], failure["script_report"], failure["detail"])))


def _ranks_that_left(by_host: Mapping[str, Sequence[Mapping[str, Any]]]) -> Iterable[dict[str, Any]]:
    for host, said in by_host.items():
        # After a restart, a message with no rank withdraws the one before it.
        latest = next((each for each in reversed(said) if each["kind"] == "left"), None)
        if latest and latest["rank"] is not None:
            yield {**latest, "host": host}
