"""The further files that a user's code depends on: modules on the path, and files that it reads.

Only running the code shows them all, so they can't be in its fingerprint from the start. Instead,
each experiment keeps a record of the code's versions, with the hash of each file that a version has
used. Planning takes the version whose files are unchanged, or else starts a new one. From the
second on, a version's number ends the fingerprint, and so is in every digest.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from snrbench.core.errors import UserError
from snrbench.pipeline.config.load import Study
from snrbench.pipeline.config.model_section import ModelSection
from snrbench.pipeline.config.own import Code
from snrbench.pipeline.config.own_model import OwnModel
from snrbench.pipeline.config.schema import Experiment
from snrbench.pipeline.job import Job
from snrbench.plugins.code import VERSION_MARK, Named, code_file, imported_files, own_files
from snrbench.plugins.watching import watching
from snrbench.store.files import write_text


class Read(BaseModel):
    hash: str  # empty if there was no such file
    beside: str | None = None  # its path from the code's folder, by which a copy finds its own


class Version(BaseModel):
    imports: dict[str, str] = {}  # by module, so that another module of that name is a change
    files: dict[str, Read] = {}


_RECORD = TypeAdapter(dict[str, list[Version]])


class Tracked(NamedTuple):
    """A model's or an estimator's code, in one experiment."""

    experiment: str
    named: Named
    code: Code
    args: str = ""  # a model's, which may name the files that it reads

    @property
    def key(self) -> str:
        return f"{self.named} {self._base} {self.args}".strip()

    @property
    def _base(self) -> str:
        return self.code.fingerprint.partition(VERSION_MARK)[0]

    @property
    def _number(self) -> int:
        return int(self.code.fingerprint.partition(VERSION_MARK)[2] or 1)

    @property
    def _record(self) -> Path:
        return Path("results", self.experiment, "sources.json")

    @property
    def _folder(self) -> Path:
        return code_file(self.named, self.code.path).resolve().parent

    def versioned(self) -> Code:
        """The code, as the version that its files now are."""
        versions = self._read_record().get(self.key, [])
        imports = self._imports() if versions else {}
        number = next(
            (
                i + 1
                for i, version in enumerate(versions)
                if all(imports.get(name, then) == then for name, then in version.imports.items())
                and not self._changed(version)
            ),
            len(versions) + 1,
        )
        mark = f"{VERSION_MARK}{number}" if number > 1 else ""
        return self.code.model_copy(update={"fingerprint": self._base + mark})

    def require_unchanged(self) -> None:
        for version in self._read_record().get(self.key, [])[self._number - 1 : self._number]:
            if changed := self._changed(version):
                raise UserError(
                    f"{changed[0]} has changed since the jobs were planned. Run them again"
                )

    def record_imports(self) -> None:
        """Record those that the source shows, so that a finished study follows them too."""
        self._add(Version(imports=self._imports()))

    def record_reads(self, paths: set[Path]) -> None:
        files, here, folder = {}, Path.cwd(), self._folder
        for path in paths:
            whole = path.resolve()
            # Of the working directory and the code's folder, a file goes with the nearer one.
            nearer = whole.is_relative_to(here) and not (
                whole.is_relative_to(folder) and folder.is_relative_to(here)
            )
            if nearer or not path.is_absolute():
                files[os.path.relpath(whole)] = Read(hash=_hash(whole))
            else:
                files[str(path)] = Read(hash=_hash(whole), beside=os.path.relpath(whole, folder))
        self._add(Version(files=files))

    def _imports(self) -> dict[str, str]:
        found = imported_files(self.named, self.code.path)
        return {module: _hash(file) for module, file in found.items()}

    def _changed(self, version: Version) -> list[Path]:
        changed, folder = [], self._folder
        for name, read in version.files.items():
            path, inside = Path(name), not (read.beside or name).startswith("..")
            if read.beside and (inside or (folder / read.beside).is_file()):
                path = folder / read.beside
            # A file from elsewhere may be a cache, or on a compute node's own disk.
            if (inside or path.is_file()) and _hash(path) != read.hash:
                changed.append(path)
        return changed

    def _read_record(self) -> dict[str, list[Version]]:
        try:
            return _RECORD.validate_json(self._record.read_bytes())
        except FileNotFoundError:
            return {}
        except ValidationError:
            raise UserError(
                f"{self._record} is damaged. Copy it again, or move {self._record.parent} away"
            ) from None

    def _add(self, found: Version) -> None:
        """A file keeps the hash that it was first recorded with."""
        if not (found.imports or found.files):
            return
        with FileLock(self._record.with_name(".sources.lock")):
            record = self._read_record()
            before, versions = _RECORD.dump_json(record, indent=1), record.setdefault(self.key, [])
            if len(versions) < self._number - 1:
                raise UserError(f"{self._record} has changed since the jobs were planned")
            if len(versions) < self._number:
                versions.append(Version())
            version = versions[self._number - 1]
            version.imports = found.imports | version.imports
            version.files = dict(sorted((found.files | version.files).items()))
            if (text := _RECORD.dump_json(record, indent=1)) != before:
                write_text(text.decode(), self._record)


def of_model(experiment: str, model: ModelSection) -> list[Tracked]:
    if not isinstance(model, OwnModel):
        return []
    args = json.dumps(model.args) if model.args else ""
    return [Tracked(experiment, *pair, args) for pair in zip(model.names, model.code, strict=True)]


def of_estimators(experiment: str, code: Mapping[str, Code] | None) -> list[Tracked]:
    return [Tracked(experiment, Named(*k.rsplit(":", 1)), one) for k, one in (code or {}).items()]


def of_study(study: Study) -> Iterator[Tracked]:
    for name, experiment in study.config.experiments.items():
        yield from (*of_model(name, experiment.model), *of_estimators(name, experiment.code))


def versioned(study: Study) -> Study:
    """The study, with its code as the records in the working directory know it."""

    def located(name: str, experiment: Experiment) -> Experiment:
        model, own = experiment.model, of_estimators(name, experiment.code)
        if tracked := of_model(name, model):
            model = model.model_copy(update={"code": tuple(one.versioned() for one in tracked)})
        code = {str(one.named): one.versioned() for one in own} or None
        return experiment.model_copy(update={"model": model, "code": code})

    experiments = {name: located(name, one) for name, one in study.config.experiments.items()}
    return study._replace(config=study.config.model_copy(update={"experiments": experiments}))


@contextmanager
def tracking(job: Job) -> Iterator[None]:
    """Hold the job to the files that its code was planned with, and record any new ones."""
    experiment, setup = job.wildcards.get("experiment", ""), job.runs_on
    tracked = of_model(experiment, setup.model) if setup else []
    tracked += of_estimators(experiment, job.estimators_code)
    tracked = [one for one in tracked if not setup or one.code.backend == setup.backend]
    for one in tracked:
        one.require_unchanged()
    with watching({one.key: own_files(one.named, one.code.path) for one in tracked}) as watch:
        yield
    for one in tracked:
        one.record_reads(watch.read_by(one.key))


def _hash(path: Path) -> str:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return ""
    marks = path.stat()
    return _content_hash(path.resolve(), marks.st_size, marks.st_ctime_ns)


@lru_cache(1024)
def _content_hash(path: Path, *marks: int) -> str:
    """A sweep's experiments may all read one large file. Its `marks` show an edit."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
