"""The study that last started in the working directory, as its jobs were planned."""

import json
from pathlib import Path

from snrbench.config.load import Study
from snrbench.config.schema import Config
from snrbench.core.errors import UserError
from snrbench.jobs.attempts import STATE_FOLDER
from snrbench.plan.study import Plan

_FILE = STATE_FOLDER / "study.json"


def save_study(study: Study) -> None:
    from snrbench.store.files import write_text

    write_text(json.dumps({"config": study.config.to_json(), "sweeps": study.sweeps}), _FILE)


def saved_plan() -> Plan:
    if not _FILE.exists():
        raise UserError(f"no study has started in {Path.cwd()}. Give its folder, or run snakemake")
    saved = json.loads(_FILE.read_text(encoding="utf-8"))
    return Plan(Study(Config.model_validate_json(saved["config"]), saved["sweeps"]))
