"""The study that last started in the working directory, as its jobs were planned."""

import json
import os
from pathlib import Path

from snrbench.config.load import Study
from snrbench.config.schema import Config
from snrbench.core.errors import UserError
from snrbench.jobs.attempts import STATE_FOLDER
from snrbench.plan.sources import of_study
from snrbench.plan.study import Plan

STUDY_FILE = Path("results", ".study.json")  # so that it goes wherever the results are copied
_RELEASED = STATE_FOLDER / "study.json"


def save_study(study: Study) -> None:
    from snrbench.store.files import write_text

    config = json.loads(study.config.to_json())
    # `status` reads the data again, perhaps after the folder has moved.
    for data in (experiment.get("data", {}) for experiment in config["experiments"].values()):
        for key in data.keys() & {"path", "test_path"}:
            data[key] = data[key].removeprefix(f"{Path.cwd()}{os.sep}")
    write_text(json.dumps({"config": json.dumps(config), "sweeps": study.sweeps}), STUDY_FILE)
    for tracked in of_study(study):
        tracked.record_imports()


def saved_plan() -> Plan:
    file = STUDY_FILE if STUDY_FILE.exists() else _RELEASED
    if not file.exists():
        raise UserError(f"no study has started in {Path.cwd()}. Give its folder, or run snakemake")
    saved = json.loads(file.read_text(encoding="utf-8"))
    return Plan(Study(Config.model_validate_json(saved["config"]), saved["sweeps"]))
