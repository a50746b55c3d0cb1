"""Whether a job's output is current, from the files' content alone.

Times and Snakemake's records can't tell: a copy loses both, and on a cluster Snakemake renews both
for a job that never ran. A digest in a file's name settles it. Any other output holds its settings,
and a fingerprint of the files that it sums up.
"""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from snrbench.core.errors import UserError
from snrbench.jobs.attempts import STATE_FOLDER
from snrbench.plan.job import Job
from snrbench.plan.results import ExperimentJob, IndexJob, PageJob, SweepPageJob, VerdictJob

if TYPE_CHECKING:
    import xarray as xr

_ATTRIBUTE, _COMMENT = "made_from", "\n<!-- settings "


def stamped(job: Job, result: "xr.Dataset | str") -> "xr.Dataset | str":
    """The result, with what `is_current` needs of it."""
    if isinstance(result, str):
        return result if job.named_by_digest else result + _last_line(job)
    made_from = {_ATTRIBUTE: _fingerprint(job)} if job.sources else {}
    return result.assign_attrs(made_from, revision=job.revision)


def is_current(job: Job) -> bool:
    try:
        if job.named_by_digest:
            return job.output.exists()
        if job.output.suffix == ".nc":
            return job.output.exists() and _dataset_is_current(job)
        text = job.output.read_text(encoding="utf-8")
        return text.endswith(_last_line(job)) if _COMMENT in text else _released(job, text)
    except (OSError, ValueError, KeyError, yaml.YAMLError):  # missing, damaged, or another job's
        return False


def check_current(job: Job) -> None:
    if job.output.exists() and not is_current(job):
        raise UserError(f"{job.output} is damaged or out of date. Run the same command again")


def _attributes(path: Path) -> dict[str, Any]:
    from snrbench.store.files import read_attributes  # slow; a new study needs none

    return read_attributes(path)


def _dataset_is_current(job: Job) -> bool:
    stored = _attributes(job.output)
    settings = json.loads(stored["config"])
    if isinstance(job, ExperimentJob):
        settings = {"config": settings, "revision": int(stored["revision"])}
    if type(job).model_validate(settings).digest != job.digest:
        return False
    # Release 140f9cd stored no fingerprint, and a user may delete jobs/ to save space.
    comparable = _ATTRIBUTE in stored and all(path.exists() for path in job.sources)
    return not comparable or stored[_ATTRIBUTE] == _fingerprint(job)


def _released(job: Job, text: str) -> bool:
    """Whether a page or verdict of release 140f9cd, which has no last line, fits its sources."""
    if any(map(_is_stamped, job.sources)):  # then a later version has run since
        return False
    if isinstance(job, VerdictJob):
        return text.split() == list(job.experiments)
    if not text.rstrip().endswith("</html>"):
        return False
    if not isinstance(job, IndexJob | SweepPageJob):
        return isinstance(job, PageJob) and _released_folder(job)
    pages = [*job.datasets, *job.sweeps] if isinstance(job, IndexJob) else job.members
    return set(re.findall(r'<h[23]><a href="(.+?)\.html">', text)) == set(pages)


def _released_folder(job: PageJob) -> bool:
    """The copies of the datasets hold all of the page's settings but its `advice`."""
    folder, name = job.output.with_suffix(""), job.grid.name
    copies = {path.name: _hash(path) for path in folder.glob("*.nc")}
    if not copies or copies != {one.output.name: _hash(one.output) for one in job.needs}:
        return False
    configs = (
        yaml.safe_load((folder / "config.yaml").read_bytes()),
        json.loads(job.config.to_json()),
    )
    then, now = (config["experiments"][name].get("advice") for config in configs)
    return bool(then == now)


def _is_stamped(path: Path) -> bool:
    if path.suffix == ".nc":
        return _ATTRIBUTE in _attributes(path)
    return _COMMENT in path.read_text(encoding="utf-8")


def _last_line(job: Job) -> str:
    return f"{_COMMENT}{job.digest}, made from {_fingerprint(job)} -->\n"


def _fingerprint(job: Job) -> str:
    """A large study's cells are gigabytes, so they are read again only if one has been touched."""
    paths, note = sorted(job.sources), STATE_FOLDER / "fingerprints" / job.output
    marks = [(one.st_ino, one.st_size, one.st_mtime_ns) for one in map(Path.stat, paths)]
    seen = hashlib.sha256(repr(marks).encode()).hexdigest()
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads(note.read_text())[seen])
    found = hashlib.sha256(b"".join(map(_hash, paths))).hexdigest()[:16]
    with suppress(OSError):  # the folder may be someone else's
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps({seen: found}))
    return found


def _hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
