"""Streams one URL into a file."""

from __future__ import annotations

import base64
import http.client
import shutil
import string
import time
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes, urlsplit

from ..errors import SetupError
from ..process.console import Console

_PAUSES_SECONDS = (1, 2, 4, 8)
_READ_TIMEOUT_SECONDS = 60
_TRANSIENT_STATUSES = (408, 425, 429)


def shown(url: str) -> str:
    """Return the URL without its credentials and its query, which may be a signature."""
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("?")[0].partition("#")[0].partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def transfer(url: str, file: Path, console: Console) -> None:
    console.info(f"Downloading {shown(url)}.")
    for pause in (*_PAUSES_SECONDS, None):
        try:
            _transfer_once(url, file)
            return
        except (ValueError, http.client.InvalidURL):
            raise SetupError(f"Cannot download {shown(url)}: it is not a valid URL. Correct it.") from None
        except (OSError, EOFError, http.client.HTTPException) as error:
            reason, is_transient = _explained(error)
            if pause is None or not is_transient:
                raise SetupError(f"Cannot download {shown(url)}: {reason}") from None
            console.warning(f"Cannot download {shown(url)}: {reason}. Trying again in {pause} s.")
            time.sleep(pause)


def _transfer_once(url: str, file: Path) -> None:
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    parts = parts._replace(path=_escaped(parts.path), query=_escaped(parts.query))
    is_ftp = parts.scheme == "ftp"
    request = urllib.request.Request((parts if is_ftp else parts._replace(netloc=host)).geturl())
    if credentials and not is_ftp:
        token = base64.b64encode(unquote_to_bytes(credentials)).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    # Some hosts turn away urllib's own name.
    request.add_header("User-Agent", "airflow-sm-torch")
    opener = urllib.request.build_opener()  # Anew, so that it reads the proxy's variables now.
    with opener.open(request, timeout=_READ_TIMEOUT_SECONDS) as answer, file.open("wb") as content:
        shutil.copyfileobj(answer, content, 1024 * 1024)
        promised = answer.headers.get("Content-Length", "")
        if promised.isdigit() and content.tell() < int(promised):
            raise EOFError(f"it ended after {content.tell():,} of {int(promised):,} bytes")


def _escaped(text: str) -> str:
    return quote(text, safe=string.punctuation)


def _explained(error: Exception) -> tuple[str, bool]:
    """Return what went wrong, and whether another try may go better."""
    if isinstance(error, urllib.error.HTTPError):
        return f"HTTP {error.code} {error.reason}", error.code >= 500 or error.code in _TRANSIENT_STATUSES
    reason = str(error.reason if isinstance(error, urllib.error.URLError) else error)
    return reason, not any(sign in reason for sign in ("CERTIFICATE_VERIFY", "No space left", "error_perm"))
