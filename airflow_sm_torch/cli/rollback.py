"""`sm-torch rollback`."""

from __future__ import annotations

import argparse
import json
import re
from typing import TYPE_CHECKING, Any, TextIO

from airflow_sm_torch.job.wording import moment

if TYPE_CHECKING:
    from airflow_sm_torch.registry.model_registry import Registry
    from airflow_sm_torch.registry.version import ModelVersion

_SHOWN = {"version", "model_uri", "metrics", "model_package_arn", "job_handle", "dag_id", "run_id", "dated"}


def _positive(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from 1, of up to nine digits")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        help="a registry's place and the model's name, such as local:///<model_name>, "
        "as in the gate's model_registry XCom",
    )
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--to", type=_positive, metavar="VERSION", help="by default the accepted version before the champion"
    )
    what.add_argument("--list", action="store_true", help="show the versions, newest first; change nothing")
    parser.add_argument("--limit", type=_positive, default=20, help="the most versions to list (20)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, output: TextIO) -> None:
    from airflow_sm_torch.hooks.models import open_registry

    registry = open_registry(arguments.model)
    if arguments.list:
        _list(registry, arguments, output)
        return
    champion, withdrawn = registry.roll_back(arguments.to)
    numbers = [version.version for version in withdrawn]
    if arguments.json:
        print(
            json.dumps({"champion": _facts(champion, champion), "rolled_back": numbers}, indent=2),
            file=output,
        )
        return
    print(
        f"The champion of {registry.address} is version {champion.version}: {champion.model_uri}", file=output
    )
    if champion.serving_uri:
        print(f"With its inference code: {champion.serving_uri}", file=output)
    if numbers:
        print(f"Rolled back: {', '.join(map(str, numbers))}. Undo it with --to {numbers[0]}.", file=output)


def _list(registry: Registry, arguments: argparse.Namespace, output: TextIO) -> None:
    from airflow_sm_torch.cli.tables import print_table

    versions, champion = registry.versions(arguments.limit)[::-1], registry.champion()
    if champion and champion.version not in {version.version for version in versions}:
        versions.append(champion)
    rows = [_facts(version, champion) for version in versions]
    if arguments.json or not rows:
        print(json.dumps(rows, indent=2) if arguments.json else "No versions.", file=output)
        return
    cells = [
        (
            version.version,
            row["standing"],
            f"{version.rule.metric}={version.metrics.get(version.rule.metric)}" if version.rule else "",
            moment(version.dated.timestamp()),
            version.model_uri or "",
        )
        for version, row in zip(versions, rows, strict=True)
    ]
    print_table(("version", "standing", "metric", "dated", "model_uri"), cells, output)


def _facts(version: ModelVersion, champion: ModelVersion | None) -> dict[str, Any]:
    return {
        **version.model_dump(mode="json", include=_SHOWN),
        **version.serving,
        "standing": "champion" if champion and champion.version == version.version else version.standing,
        "reasons": version.reasons,
    }
