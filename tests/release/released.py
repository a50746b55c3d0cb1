"""What the tests of every release share. Like them, it uses the public interface alone."""

import io
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir, redirect_stdout
from importlib.metadata import entry_points

import numpy as np
import pytest

ATTRIBUTES = {"format_version", "revision", "config", "seed", "versions", "git_commit"}
ATTRIBUTES |= {"device", "kernel"}
# Times differ from run to run, and rounding may move a gradient into a histogram's next bin.
UNREPEATABLE = {"seconds", "seconds_q1", "seconds_q3", "histogram"}
# Put into a checkpoint's first training bound, where training again would overwrite it.
MARK = -12345.0


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder


def command(*words):
    """The `snrbench` command, in this process. It gives what was printed."""
    (script,) = entry_points(group="console_scripts", name="snrbench")
    with pytest.MonkeyPatch.context() as patch, chdir("."), redirect_stdout(io.StringIO()) as out:
        patch.setattr(sys, "argv", ["snrbench", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            script.load()()
    if stop.value.code:
        raise RuntimeError(stop.value.code)
    return out.getvalue()


def upgrade(folder, *flags):
    """The upgrade step: move the copied workflow aside, and run `snrbench init` with `flags`."""
    (aside := folder / "old").mkdir()
    for part in ("Snakefile", "workflow", "envs"):
        shutil.move(folder / part, aside)
    command("init", folder, *flags)


def snakemake(*words):
    """Run Snakemake in the working directory. It gives what was printed."""
    line = [sys.executable, "-m", "snakemake", *words, "--cores", "all"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def assert_holds(new, old):
    """`new` has every variable of `old`, with its dimensions, units and values."""
    assert set(old.attrs) <= set(new.attrs)
    new = new.sel({dim: old[dim].values for dim in old.indexes})
    for name, expected in old.variables.items():
        found = new[name].variable
        assert (found.dims, found.attrs["units"]) == (expected.dims, expected.attrs["units"]), name
        if name in UNREPEATABLE:
            continue
        if expected.dtype.kind == "f":
            # The noise is drawn in float32, which another processor rounds differently.
            scale = np.abs(expected.values[np.isfinite(expected.values)]).max(initial=1e-3)
            np.testing.assert_allclose(found, expected, 0, 1e-4 * scale, err_msg=name)
        elif name == "declined" or name.endswith("_reason"):  # a reason may be reworded
            assert ((found.values == "") == (expected.values == "")).all(), name
        else:
            assert found.values.tolist() == expected.values.tolist(), name
