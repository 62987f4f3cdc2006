"""CPU time of `sm-torch plan` for every recipe of a checkout, beside OmegaConf only loading them.

Usage: python -m benchmarks.planning CHECKOUT
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_SECONDS_A_FILE = 0.2
FLAGS = (
    *("--image", "registry.example.com/trainer:1", "--role", "arn:aws:iam::123456789012:role/Training"),
    *("--instance-type", "ml.p5.48xlarge", "--output-path", "s3://bucket/runs", "--region", "us-west-2"),
)
PEER = "import sys; from omegaconf import OmegaConf; [OmegaConf.load(path) for path in sys.argv[1:]]"


def cpu_seconds(command, home):
    environment = {"PATH": os.environ["PATH"], "HOME": home, "AWS_EC2_METADATA_DISABLED": "true"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done


def main():
    files = sorted(map(str, Path(sys.argv[1], "recipes_collection", "recipes").rglob("*.yaml")))
    plan = [str(Path(sys.executable).with_name("sm-torch")), "plan", "--json", *FLAGS, *files]
    worst = 0
    with tempfile.TemporaryDirectory() as home:
        peer, done = cpu_seconds([sys.executable, "-c", PEER, *files], home)
        done.check_returncode()
        print(f"{len(files)} recipes. OmegaConf loads one in {peer / len(files):.3f} CPU seconds.")
        for backend in ("sagemaker", "kubernetes", "slurm"):
            seconds, done = cpu_seconds([*plan, "--backend", backend], home)
            planned = sum("request" in answer for answer in json.loads(done.stdout))
            # The refused files' time counts against those that are planned.
            worst = max(worst, seconds / planned)
            print(
                f"{backend}: {planned} planned, {seconds / planned:.3f} s each, {seconds / peer:.2f}x in all"
            )
    return worst > MOST_SECONDS_A_FILE


if __name__ == "__main__":
    sys.exit(main())
