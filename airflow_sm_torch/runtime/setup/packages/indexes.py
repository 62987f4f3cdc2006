"""Private indexes: their addresses and logins, and a check that they answer."""

from __future__ import annotations

import base64
import contextlib
import netrc
import re
from typing import Any, Collection, Iterable, Mapping
from urllib.parse import quote, unquote, urlsplit

from ...data.aws_cli import AwsCli
from ...errors import SetupError
from ...job import CODEARTIFACT_ARN, CODEARTIFACT_VARIABLE
from ...process.console import Console

_ANSWER_SECONDS = 30
_TRIES = 3


def named_in(text: str, option: str) -> list[str]:
    """`option` is a regex."""
    return re.findall(rf"""(?m)(?:^|\s)(?:{option})[ \t=]*["']?(\w+://[^\s"']+)""", text)


def codeartifact_index(arn: str, aws: AwsCli) -> str:
    """With its login."""
    found = re.fullmatch(CODEARTIFACT_ARN, arn.strip())
    if found is None:
        raise SetupError(f"{CODEARTIFACT_VARIABLE} is {arn!r}, which is not the ARN of a repository.")
    if aws.program is None:
        raise SetupError(f"Cannot log in to {arn} without the AWS CLI. Put it on the nodes.")
    region, account, domain, repository = found.groups()
    place = (f"--region={region}", f"--domain={domain}", f"--domain-owner={account}")
    doing = f"log in to the CodeArtifact repository {repository}"
    token = aws.text(doing, "codeartifact", "get-authorization-token", *place, "--query=authorizationToken")
    endpoint = aws.text(
        *(doing, "codeartifact", "get-repository-endpoint", *place),
        *(f"--repository={repository}", "--format=pypi", "--query=repositoryEndpoint"),
    )
    if not (token and endpoint):
        raise SetupError(f"Cannot {doing}: AWS gave no token or no address.")
    return _with_login(f"{endpoint.rstrip('/')}/simple/", "aws", token)


def of_lock(
    indexes: Iterable[Mapping[str, Any]], settings: Mapping[str, str], variables: Mapping[str, str]
) -> dict[str, str]:
    """pip's variables for a lock's private indexes. uv names a login by its index, and so do we."""
    default, extra = settings.get("index-url"), settings.get("extra-index-url", "").split()
    given = set(map(without_login, filter(None, (default, *extra))))
    for index in (index for index in indexes if without_login(index["url"]) not in given):
        prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', (index['name'] or '').upper())}_"
        user, password = (variables.get(prefix + part, "") for part in ("USERNAME", "PASSWORD"))
        url = _with_login(index["url"], user, password) if user or password else index["url"]
        if index["is_default"] and not default:
            default = url
        else:
            extra.insert(0, url)
    return {"PIP_INDEX_URL": default or "", "PIP_EXTRA_INDEX_URL": " ".join(extra)}


def check_answers(url: str, variables: Mapping[str, str], console: Console) -> None:
    """pip passes over an extra index that refuses or is down, and takes the public package of that name."""
    parts, shown = urlsplit(url), without_login(url)
    if parts.scheme not in ("http", "https"):
        return
    if parts.username is not None:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        if trouble := _trouble_with(shown, login, variables, refusals=(401, 403), tries=_TRIES):
            raise SetupError(
                f"The index {shown} {trouble}. Check its address and login. Nothing was installed, "
                "since another index may have packages of the same names."
            )
        return
    # This one may be public: images name some that are gone, and PyTorch's answers 403 for what it lacks.
    known = _login_in_netrc(parts.hostname or "", variables)
    if trouble := _trouble_with(shown, known, variables, refusals=(401,), tries=1):
        console.warning(
            f"The index {shown} {trouble}. The installer may pass over it, and take packages of the same "
            "names from another index. If it is private, put its login in its address: the job then fails."
        )


def _trouble_with(
    url: str, login: str | None, variables: Mapping[str, str], *, refusals: Collection[int], tries: int
) -> str | None:
    import ssl  # Slow to import, and seldom needed.
    from http.client import HTTPException
    from urllib import error, request

    asking = request.Request(f"{url}/pip/")
    if login:
        asking.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
    proxies = {
        name[:-6].lower(): value for name, value in variables.items() if name.lower().endswith("_proxy")
    }
    is_direct = request.proxy_bypass_environment(urlsplit(url).hostname or "", proxies)  # type: ignore[attr-defined]
    opener = request.build_opener(request.ProxyHandler({} if is_direct else proxies))
    for _ in range(tries):
        try:
            with opener.open(asking, timeout=_ANSWER_SECONDS):
                return None
        except error.HTTPError as refusal:
            if refusal.code not in refusals and refusal.code < 500:
                return None
            trouble = f"answers {refusal.code} {refusal.reason}"
        except (OSError, HTTPException) as failure:
            reason = getattr(failure, "reason", failure)
            if isinstance(reason, ssl.SSLError):  # The installers may have certificates of their own.
                return None
            trouble = f"cannot be reached: {reason}"
    return trouble


def _login_in_netrc(host: str, variables: Mapping[str, str]) -> str | None:
    with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
        file = variables.get("NETRC") or f"{variables.get('HOME', '')}/.netrc"
        if found := netrc.netrc(file).authenticators(host):
            return f"{found[0]}:{found[2]}"
    return None


def _with_login(url: str, user: str, password: str) -> str:
    return url.replace("//", f"//{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url).rstrip("/")
