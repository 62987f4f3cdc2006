"""Writes points to train on, and others that are held out for the evaluation."""

import os
from pathlib import Path

from new_data import write_points

folder = Path(os.environ["SM_OUTPUT_DATA_DIR"])
(folder / "held-out").mkdir(exist_ok=True)
write_points(folder / "train.csv", 2000)
write_points(folder / "held-out" / "test.csv", 1000)
