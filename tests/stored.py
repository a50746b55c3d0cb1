"""The stored results in tests/fixtures, and how they are made.

python tests/stored.py format   writes the files of a new format version
python tests/stored.py seeded   records the seeded results of a new revision
"""

import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from helpers import ALL, DATA, SCORED

from snrbench import cli
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.kinds.train_model import train_jobs
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.run import run_job
from snrbench.store.files import read_dataset
from snrbench.store.layout import FORMAT_VERSION
from snrbench.store.revision import KINDS, revision

SEEDED, SEEDED_KINDS = DATA / "seeded.json", ("snr", "training")


def make(job):
    """As the workflow would, in this process. Returns the job's output."""
    if not job.output.exists():
        if job.awaits:
            make(job.awaits)
        for needed in job.follows + job.needs:
            make(needed)
        run_job(job.rule, job.to_json())
    return job.output


def run_study(study, chosen=lambda job: True):
    """The study's jobs, in this process."""
    for job in sorted(Plan(study).jobs.values(), key=lambda job: [*KINDS].index(job.rule)):
        if chosen(job):
            run_job(job.rule, job.to_json())


def raise_revision(monkeypatch, rule):
    own, made_from = KINDS[rule]
    monkeypatch.setitem(KINDS, rule, (own + 1, made_from))


def config_of(experiment, **top):
    return load_study({"device": "cpu", "experiments": {"toy": experiment}} | top).config


def write_format(folder):
    train = {"runs": [{"K": 4}, {"estimator": "dreg", "K": 4}], "epochs": 2, "batch_size": 4}
    config = config_of(
        {
            "model": {"name": "gaussian", "dim": 1, "points": 8, "offset": 0.3},
            "train": train,
            "snr": {"estimators": ["iwae", "vimco"], "K": [1, 4], "runs": {"K": 4}},
            "evaluate": {"samples": 64},
        }
    )
    folder.mkdir()  # a version's files are never written again
    (folder / "config.json").write_text(config.to_json() + "\n")
    for kind, job in dataset_jobs(config, "toy").items():
        shutil.copyfile(make(job), folder / f"{kind}.nc")

    vae = {"name": "vae", "latent": 2, "hidden": 3}
    short = {"model": vae, "train": {"epochs": 1, "batch_size": 100, "learning_rate": 0.01}}
    (job,) = train_jobs(Grid(config_of(short, backends="torch")))
    make(job)
    shutil.copyfile(job.training.checkpoint(1), folder / "checkpoint.nc")

    shutil.copyfile(DATA / "gaussian-small.json", "problem.json")
    words = ["snr", "--params", "problem.json", "-M", "2", "-K", "3", "--device", "cpu"]
    cli.app([*words, "--out", str(folder / "cell.nc")], standalone_mode=False)


def _case(model, estimators, run, **sections):
    train = {"runs": {"estimator": run, "M": 2, "K": 3}, "epochs": 2, "schedule": "burda"}
    snr = {"estimators": estimators, "M": 2, "K": 3, "replicates": 64, "batch_size": 4}
    return {
        "model": model,
        "train": train | {"batch_size": 16, "learning_rate": 0.01},
        "snr": snr | ({"reference_K": 20} if sections else {}),
        "evaluate": {"samples": 64, "points": 4},
        **sections,
    }


_GAUSSIAN = {"name": "gaussian", "dim": 2, "points": 20, "offset": 0.3}
_VAE = {"name": "vae", "latent": 2, "hidden": 3}
_DEEP = _VAE | {"stochastic_layers": 2, "top_latent": 2, "top_hidden": 3, "likelihood": "gaussian"}
_FILE = {"path": "points.npy", "validation": 4}
_MODELS = {
    "gaussian": _case(_GAUSSIAN, ALL[:14], "piwae"),
    "vae": _case(_VAE, ["iwae", "dreg"], "dreg", data=_FILE),
    "deep": _case(_DEEP, ["iwae", "stl"], "iwae", data=_FILE),
    "gmm": _case({"name": "gmm", "points": 20}, SCORED[:4], "vimco"),
    "learning": _case(_GAUSSIAN, ALL[14:], "nvil"),
    "sbn": _case({"name": "sbn", "layers": [3, 2]}, ["vimco"], "ovis", data=_FILE),
}
# The cross-check holds TFP's formulas to PyTorch's, so one model is enough for its noise.
CASES = {f"{name}-torch-float64": case for name, case in _MODELS.items()} | {
    f"vae-{kind}": _MODELS["vae"] for kind in ("torch-float32", "tfp-float64", "tfp-float32")
}


def seeded_results(case):
    """Two sums for each variable that a study stores: one that any change moves, and its scale."""
    _, backend, dtype = case.split("-")
    np.save("points.npy", np.sin(np.arange(40 * 5).reshape(40, 5)) ** 2)
    jobs = dataset_jobs(config_of(CASES[case], backends=backend, dtype=dtype), "toy")
    sums = {}
    for kind in SEEDED_KINDS:
        for name, variable in read_dataset(make(jobs[kind])).items():
            # Rounding may move a draw into the next bin.
            if variable.dtype.kind == "f" and name != "histogram":
                values = np.nan_to_num(variable.values.ravel(), nan=0, posinf=0, neginf=0)
                weights = 2 + np.cos(np.arange(values.size))
                sums[f"{kind}.{name}"] = [float(weights @ values), float(weights @ abs(values))]
    return sums


def changed(case, recorded, found):
    """The variables that differ by more than rounding. A new variable changes no old result."""
    # The noise is drawn in float32. Another CPU's rounding of it moves a sum by about 1e-6.
    tolerance = 2e-5 if case.endswith("float64") else 2e-4
    return [
        name
        for name, (total, scale) in recorded.items()
        if name not in found or not abs(found[name][0] - total) <= tolerance * (scale + 1e-3)
    ]


def seeded_revisions():
    return {kind: revision(f"collect_{kind}") for kind in SEEDED_KINDS}


def record_seeded():
    """A sum that has changed by rounding alone keeps its recorded value."""
    old, now, lines = json.loads(SEEDED.read_text()), seeded_revisions(), []
    for case in CASES:
        with TemporaryDirectory() as folder, chdir(folder):
            found, recorded = seeded_results(case), old["cases"].get(case, {})
        for name in changed(case, recorded, found):
            if old["revisions"][kind := name.partition(".")[0]] == now[kind]:
                sys.exit(f"{name} of {case} has changed. First raise a number in store/revision.py")
            del recorded[name]
        sums = {name: [float(f"{one:.10g}") for one in pair] for name, pair in found.items()}
        lines.append(f'"{case}": {json.dumps(sums | recorded)}')
    cases = ",\n".join(lines)
    SEEDED.write_text(f'{{"revisions": {json.dumps(now)}, "cases": {{\n{cases}\n}}}}\n')


if __name__ == "__main__":
    if sys.argv[1:] == ["format"]:
        with TemporaryDirectory() as scratch, chdir(scratch):
            write_format(Path(DATA, f"format-{FORMAT_VERSION}"))
    elif sys.argv[1:] == ["seeded"]:
        record_seeded()
    else:
        sys.exit(__doc__)
