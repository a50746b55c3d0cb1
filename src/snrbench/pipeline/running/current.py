"""Whether a job's output is current, from the files' content alone.

Times and Snakemake's records can't tell: a copy loses both, and on a cluster Snakemake renews both
for a job that never ran. A digest in a file's name settles it. Any other output holds its settings,
and a fingerprint of the files that it sums up.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._experiment import ExperimentJob
from snrbench.pipeline.running.attempts import STATE_FOLDER
from snrbench.store.files import read_attributes

_ATTRIBUTE = "made_from"


def stamped(job: Job, result: Dataset | str) -> Dataset | str:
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
        return job.output.read_text(encoding="utf-8").endswith(_last_line(job))
    except (OSError, ValueError, KeyError):  # missing, damaged, or another job's
        return False


def check_current(job: Job) -> None:
    if job.output.exists() and not is_current(job):
        raise UserError(f"{job.output} is damaged or out of date. Run the same command again")


def _dataset_is_current(job: Job) -> bool:
    stored = read_attributes(job.output)
    settings = json.loads(stored["config"])
    if isinstance(job, ExperimentJob):
        settings = {"config": settings, "revision": int(stored["revision"])}
    if type(job).model_validate(settings).digest != job.digest:
        return False
    # An old dataset has no fingerprint, and a user may delete jobs/ to save space.
    comparable = _ATTRIBUTE in stored and all(path.exists() for path in job.sources)
    return not comparable or stored[_ATTRIBUTE] == _fingerprint(job)


def _last_line(job: Job) -> str:
    return f"\n<!-- settings {job.digest}, made from {_fingerprint(job)} -->\n"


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
