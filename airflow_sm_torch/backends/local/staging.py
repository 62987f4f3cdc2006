"""Local copies of what is in S3, each stored under its content's hash."""

from __future__ import annotations

import hashlib
from pathlib import Path, PurePosixPath

from airflow_sm_torch.backends import s3
from airflow_sm_torch.backends.atomic_files import writing_atomically
from airflow_sm_torch.backends.aws import Aws, translated
from airflow_sm_torch.job.errors import InvalidJobError, Problem
from airflow_sm_torch.runtime.data.storage import folders_of


class S3Copy:
    """The objects under an S3 prefix, as they are now, and their place on this machine."""

    def __init__(self, aws: Aws, argument: str, uri: str, cache: Path) -> None:
        self._aws = aws
        self.uri = uri
        self._bucket, prefix = s3.split(uri)
        items = list(s3.objects(aws, uri))
        listing = [(item["Key"], item["ETag"]) for item in items]
        folders = folders_of(key for key, _ in listing)
        # Some tools mark a folder with an empty object of its name.
        files = [item["Key"] for item in items if item["Size"] or item["Key"] not in folders]
        self._keys = {_local_name(key, prefix): key for key in files}
        if both := next(iter(sorted(self._keys.keys() & folders_of(self._keys))), None):
            fix = f"{self._keys[both]!r} is both an object and a folder, which no disk can hold. Rename one."
            raise InvalidJobError(Problem(argument, uri, fix))
        if unsafe := next((name for name in self._keys if ".." in PurePosixPath(name).parts), None):
            raise InvalidJobError(Problem(argument, uri, f"The key {unsafe!r} leads out of it. Rename that."))
        self.folder = cache / hashlib.sha256(repr((uri, listing)).encode()).hexdigest()

    def fetch(self) -> bool:
        """False if the copy was there already."""
        if self.folder.exists():
            return False
        with writing_atomically(self.folder) as draft, translated("GetObject"):
            for name, key in self._keys.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                self._aws.client("s3").download_file(self._bucket, key, str(draft / name))
        return True


def _local_name(key: str, prefix: str) -> str:
    rest = key[len(prefix) :]
    if rest and (not prefix or prefix.endswith("/") or rest.startswith("/")):
        return rest.lstrip("/")
    return key[prefix.rfind("/") + 1 :]
