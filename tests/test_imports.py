"""What a process imports."""

import os
import subprocess
import sys

import pytest
from helpers import DATA, ROOT

SMALL = DATA / "gaussian-small.json"


@pytest.mark.parametrize(
    ("name", "framework", "other"),
    [
        ("torch", "PyTorch", "tensorflow"),
        pytest.param("tfp", "TensorFlow", "torch", marks=pytest.mark.slow),
    ],
)
def test_a_job_imports_its_own_framework_only_and_fails_in_one_line(
    tmp_path, name, framework, other
):
    """One process does both, since importing the framework is most of its time."""
    out = tmp_path / "cell.nc"
    words = ["snr", "--params", str(SMALL), "--out", str(out), "--backend", name]
    code = f"""
import sys, pathlib
from snrbench.cli import app, main
app({[*words, "--replicates", "2"]}, standalone_mode=False)
assert {other!r} not in sys.modules
pathlib.Path({str(out)!r}).write_text("earlier")
sys.argv[1:] = {[*words, "--device", "cuda"]}
main()
"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", code], env=hidden, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"{framework} finds no CUDA device" in done.stderr
    assert done.stderr.count("\n") == 1
    assert out.read_text() == "earlier"


def test_planning_imports_nothing_slow_and_a_job_imports_no_snakemake():
    code = f"""
import sys, snrbench.cli, snrbench.pipeline.running.forks as forks
assert not {{"numpy", "pydantic"}} & set(sys.modules)  # all that --help and a forked job wait for
from snrbench.pipeline.config.load import workflow_study
from snrbench.pipeline.plan import Plan
from pathlib import Path
Plan(workflow_study({{}}, [], Path({str(ROOT / "config/paper-gaussian.yaml")!r})))
assert not {{"torch", "tensorflow", "sklearn", "scipy", "xarray", "netCDF4"}} & set(sys.modules)
for module in forks.IMPORTS["none"]:
    __import__(module)
assert not {{"torch", "tensorflow", "snakemake"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_the_compute_code_needs_no_workflow_or_storage_library():
    code = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['snakemake', 'netCDF4', 'pydantic', 'tensorflow']))\n"
        "sys.modules['arviz_stats'] = None\n"
        "from helpers import *\n"
        "from snrbench.backends import load_backend\n"
        "backend = load_backend('torch', 'auto', 'float32')\n"
        "cell_of(backend, problem_for(MODELS['vae']), ALL, 2, 3, 4, 0)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests").returncode == 0


@pytest.mark.slow
def test_the_python_calls_need_nothing_of_unix(tmp_path):
    """Libraries choose their ways on import, so only snrbench is imported after Unix is hidden."""
    code = """
import ctypes, os, signal, socket, sys
import netCDF4, pyro, safetensors.torch, torch, torch._dynamo, xarray
sys.modules.update(dict.fromkeys(["resource", "fcntl", "pwd", "grp", "termios", "pty"]))
for module, names in {
    os: "fork sched_getaffinity getuid geteuid killpg setsid sysconf uname register_at_fork",
    signal: "SIGKILL SIGHUP SIGALRM SIGUSR1 SIGCHLD alarm setitimer",
    socket: "AF_UNIX",
}.items():
    for name in names.split():
        delattr(module, name)
load = ctypes.CDLL
ctypes.CDLL = lambda name, *rest, **options: load(os.fspath(name), *rest, **options)

import runpy, snrbench
from snrbench import *
model, x = runpy.run_path(sys.argv[1])["Model"](3), torch.rand(4, 3)
loss(model, x, "dreg", K=2).backward()
assert "snr_K" in charts(measure(model, x, K=[1, 2], replicates=4, reference_K=2, cost=True))
audit(model, x, lambda model, x: loss(model, x, "iwae", K=2), K=2, replicates=200)
assert Monitor(model, "dreg", K=2, every=1).step(x)
safetensors.torch.save_model(model, "weights.safetensors")
load_weights(model, "weights.safetensors")

def program():
    pyro.sample("z", pyro.distributions.Normal(0.0, 1.0))
def guide():
    pyro.sample("z", pyro.distributions.Normal(pyro.param("loc", torch.ones(())), 1.0))
pyro.infer.SVI(program, guide, pyro.optim.SGD({"lr": 0.1}), snrbench.PyroLoss(K=2)).step()
"""
    model = ROOT / "tests/release/140f9cd/study/mine.py"
    assert subprocess.run([sys.executable, "-c", code, model], cwd=tmp_path).returncode == 0
