"""Packs the runtime into the one file that travels to the nodes."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

_PACKAGE = "sm_torch_runtime"
# zipimport compiles each module twice, which is a third of the runtime's start.
_MAIN = f"""\
import functools, zipimport

if hasattr(zipimport, "_compile_source"):
    zipimport._compile_source = functools.lru_cache(1)(zipimport._compile_source)

from {_PACKAGE}.entry import main

main()
"""


def build_zipapp(*, is_compressed: bool = False) -> bytes:
    """Return the runtime as a zipapp. Uncompressed, its bytes depend on its source alone, and not on zlib."""
    folder = Path(__file__).parent
    sources = {
        f"{_PACKAGE}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for path in folder.rglob("*.py")
    }
    sources["__main__.py"] = _MAIN.encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted(sources.items()):
            member = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            member.external_attr = 0o100644 << 16
            archive.writestr(member, source, zipfile.ZIP_DEFLATED if is_compressed else zipfile.ZIP_STORED)
    return buffer.getvalue()
