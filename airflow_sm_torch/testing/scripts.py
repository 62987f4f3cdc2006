"""The scripts that the suite's jobs run."""

SLEEPER = "import time\nprint('asleep')\ntime.sleep(600)"

TRAINER = """
import hashlib, os, sys
import torch, torch.distributed as dist

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
# Each rank has points of its own, so their weights agree only if gradients are exchanged.
torch.manual_seed(rank)
points = torch.randn(256, 2)
labels = (points[:, 0] > points[:, 1]).long()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=1)
for step in range(1, int(sys.argv[sys.argv.index("--steps") + 1]) + 1):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(points), labels).backward()
    optimizer.step()
    if rank == 0 and (step == 1 or step % 50 == 0):
        print(f"step={step}")

weights = hashlib.sha256(repr(model.module.weight.tolist()).encode()).hexdigest()
print(f"rank {rank} of {ranks} ends with weights {weights}")
if rank == 0:
    print(f"accuracy={(model.module(points).argmax(1) == labels).float().mean().item()}")
    torch.save(model.module.state_dict(), os.path.join(os.environ["SM_MODEL_DIR"], "model.pt"))
dist.barrier()
dist.destroy_process_group()
"""

REPORTER = """
import json, os, sys
from pathlib import Path
from util.answer import ANSWER
from . import NAME

rank = os.environ["RANK"]
report = {
    "argv": sys.argv[1:],
    "imported": [NAME, ANSWER],
    "environment": dict(os.environ),
    "rows": Path(os.environ["SM_CHANNEL_ROWS"], "deep/a.csv").read_text(),
    "files": sorted(os.listdir()),
    "folders": [os.path.isdir(os.environ[key]) for key in ("SM_OUTPUT_DATA_DIR", "SM_TORCH_CHECKPOINT_DIR")],
}
Path(os.environ["SM_MODEL_DIR"], rank).write_text(json.dumps(report))
print("token", os.environ["HF_TOKEN"])
if rank == "0":
    print("loss=0.5")
    print("loss=0.25")
"""

RANK_1_REPORTS_A_FAILURE = """
import os, sys, time
if os.environ["RANK"] == "1":
    open(os.environ["SM_OUTPUT_FAILURE"], "w").write("Shard 7 is corrupt.")
    sys.exit(5)
time.sleep(600)
"""

RANK_3_FAILS_FIRST = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 3:
    {}["label " + os.environ["DB_PASSWORD"]]
dist.all_reduce(torch.ones(1))
"""

HANGS_ONCE = """
import hashlib, os, pathlib, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
checkpoint = pathlib.Path(os.environ["SM_TORCH_CHECKPOINT_DIR"], "last.pt")


def train(disturbed):
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    done = 0
    if disturbed and checkpoint.exists():
        done, weights, momentum = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(momentum)
        print(f"rank {rank} resumes after step {done}")
    for step in range(done + 1, 21):
        if disturbed and (done, step, rank) == (0, 13, 1):
            time.sleep(600)
        torch.manual_seed(100 * rank + step)
        optimizer.zero_grad()
        model(torch.randn(8, 2)).square().mean().backward()
        optimizer.step()
        if disturbed and rank == 0 and step % 10 == 0:
            torch.save([step, model.state_dict(), optimizer.state_dict()], checkpoint)
    return hashlib.sha256(repr(model.module.weight.tolist()).encode()).hexdigest()


print(f"rank {rank} ends with {train(disturbed=True)}, and undisturbed with {train(disturbed=False)}")
dist.barrier()
dist.destroy_process_group()
"""
