"""Recognises, by name, files that hold credentials or look as if they did."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator

# Where tools keep a person's logins. No job's code is among these.
_STORE = (
    r"\.(aws|ssh|gnupg|netrc|git-credentials|pypirc|npmrc|envrc|pgpass|dockercfg)|_netrc"
    r"|\.docker/config\.json|\.kube/config|\.config/gcloud"
)
# Any of these may as well be a public certificate, a test's fixture or plain settings.
_LIKE_A_KEY = (
    r"[^/]*\.(pem|key|p12|pfx|jks|keystore|ppk|env)|\.env\.(?!example|sample|template)[^/]*"
    r"|id_(rsa|dsa|ecdsa|ed25519)|kaggle\.json|kubeconfig|\.boto|\.s3cfg|\.(vault-)?token"
    r"|(credentials|secrets?|token)(\.(json|ya?ml|toml|ini|txt))?"
    r"|(client_secret|service[-_]account)[^/]*\.json|[^/]*accessKeys\.csv"
)
_IS_STORE = re.compile(rf"/({_STORE})\Z")
_IS_SUSPECT = re.compile(rf"(?i)/(({_STORE})(/|\Z)|({_LIKE_A_KEY})\Z)")
_MOST_NAMED = 20


def is_credential_store(path: str) -> bool:
    return bool(_IS_STORE.search(path))


def looks_like_a_key(name: str, link: str | None = None) -> bool:
    """`link` is the file's path, if that leads through a link, whose own name may say nothing."""
    return any(_IS_SUSPECT.search(path) for path in (f"/{name}", os.path.realpath(link) if link else ""))


def warnings_about(left_out: Collection[str], shipped: Collection[str], advice: str) -> Iterator[str]:
    if left_out:
        yield (
            f"Left out of the bundle, as credentials: {named(left_out)}. Give the job what it needs in "
            "`secrets`. To ship one all the same, add a line !<path> to .smtorchignore."
        )
    if shipped:
        yield f"Shipped, though it looks like a key or a login: {named(shipped)}. {advice}"


def named(names: Collection[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(sorted(names)[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
