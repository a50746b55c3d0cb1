"""What a process imports."""

import subprocess
import sys

import pytest
from helpers import DATA, ROOT

SMALL = DATA / "gaussian-small.json"


@pytest.mark.parametrize(("name", "other"), [("torch", "tensorflow"), ("tfp", "torch")])
def test_a_job_imports_its_own_framework_only(tmp_path, name, other):
    words = ["snr", "--params", str(SMALL), "--out", str(tmp_path / "c.nc"), "--backend", name]
    code = (
        f"import sys; from snrbench.cli import app; app({words}, standalone_mode=False)\n"
        f"assert {other!r} not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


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
