"""What a process imports."""

import os
import subprocess
import sys

import pytest
from helpers import DATA, ROOT

SMALL = DATA / "gaussian-small.json"


@pytest.mark.parametrize(
    ("name", "framework", "other"),
    [("torch", "PyTorch", "tensorflow"), ("tfp", "TensorFlow", "torch")],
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
