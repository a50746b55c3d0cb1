"""iwae, as an estimator that notes which jobs call it, and that files can slow, hold or fail."""

import json
import os
import sys
import time
from functools import cache
from pathlib import Path

import torch


@cache
def _note():
    if sys.argv[1:2] != ["job"]:  # in a test's own process
        return {"rule": None}
    rule, settings = sys.argv[2], json.loads(sys.argv[3])
    job = {"rule": rule, "K": settings.get("K"), "slurm": os.environ.get("SLURM_JOB_ID")}
    job |= {"pid": os.getpid(), "running": [int(p.name) for p in Path("/proc").glob("[0-9]*")]}
    with Path("calls").open("a") as calls:
        print(json.dumps(job | {"gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}), file=calls)
    return job


def iwae(log_w):
    job = _note()
    if job["rule"] == "train_model" and Path("slow").exists():
        time.sleep(0.5)
    while job["rule"] == "measure_snr" and Path("hold").exists():
        time.sleep(0.1)
    if job["rule"] == "measure_snr" and Path(f"fail-{job['K']}").exists():
        sys.exit("a planted failure")
    v = torch.softmax(log_w, -1)
    return v, v, -v
