"""A folder that is first on a rank's ``PYTHONPATH``, and so on that of every Python that it starts."""

from pathlib import Path

HOOK_FOLDER = Path(__file__).absolute().parent
