"""The hash by which a job's code is compared with an earlier job's."""

from __future__ import annotations

from dataclasses import replace

from airflow_sm_torch.workspace.bundle import Bundle

# What calls a decorated function is this provider's, and no part of the user's work.
_RUNNER = "sm_torch_function/__main__.py"
# Stored hashes cover the first runner, so that one stands for all later ones.
_FIRST_RUNNER = bytes.fromhex("b1f8d8c31f969414624b96cd7f0a83ff3eb21c77ca8c83f0ddd857928220ec31")


def code_hash(bundle: Bundle) -> str:
    if _RUNNER not in bundle.files:
        return bundle.digest
    return Bundle.of({**bundle.files, _RUNNER: replace(bundle.files[_RUNNER], sha256=_FIRST_RUNNER)}).digest
