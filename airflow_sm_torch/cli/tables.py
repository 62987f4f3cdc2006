"""Prints rows in columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(columns: Sequence[str], rows: Iterable[Iterable[object]], output: TextIO) -> None:
    table = Table(*(column.upper() for column in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    # Wide enough never to break a handle or a URI, which people copy.
    Console(file=output, width=5000).print(table)
