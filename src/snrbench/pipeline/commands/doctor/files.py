"""The files through which the doctor, its Snakemake and its jobs tell each other things."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from snrbench.pipeline.running.attempts import STATE_FOLDER

FOLDER = STATE_FOLDER / "doctor"
HELD_LOCK = FOLDER / "held.lock"  # the doctor holds it while its jobs run
CONSOLE = FOLDER / "snakemake.log"
TIMED_OUT = FOLDER / "timed-out"
_ORDERS = FOLDER / "orders.json"


class Kind(NamedTuple):
    """A framework, in a job that asks for a GPU or for none."""

    backend: str
    gpu: bool
    device: str
    environment: str  # the conda file

    @property
    def name(self) -> str:
        return f"{self.backend}-{'gpu' if self.gpu else 'cpu'}"

    def file(self, suffix: str) -> Path:
        return FOLDER / f"{self.name}.{suffix}"


class Orders(NamedTuple):
    kinds: dict[str, Kind]  # by name
    dtype: str
    gpu_resources: dict[str, str]  # the type and the partition
    minutes: float
    host: str  # the doctor's own


class Finding(NamedTuple):
    works: bool | None  # None if it wasn't checked
    text: str


def _write(path: Path, content: Any) -> None:
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_text(json.dumps(content))
    unfinished.replace(path)


def write_orders(orders: Orders) -> None:
    _write(_ORDERS, orders)


def read_orders() -> Orders:
    kinds, *rest = json.loads(_ORDERS.read_text())
    return Orders({name: Kind(*kind) for name, kind in kinds.items()}, *rest)


def write_findings(path: Path, findings: dict[str, Finding]) -> None:
    _write(path, findings)


def read_findings(path: Path) -> dict[str, Finding]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {check: Finding(*finding) for check, finding in stored.items()}
