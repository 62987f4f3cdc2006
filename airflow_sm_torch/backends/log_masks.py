"""Masks the log of a job that has no runtime to do so on its nodes."""

from __future__ import annotations

from airflow_sm_torch.backends.base import LogPage
from airflow_sm_torch.runtime.secrets.masking import Masker


def masked(page: LogPage, masker: Masker | None) -> LogPage:
    if masker is None:
        return page
    return page._replace(lines=[line._replace(text=masker.mask_text(line.text)) for line in page.lines])
