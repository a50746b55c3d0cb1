"""Training a run in its folder, with the others of its stack, so that it can stop at any moment."""

import math
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from snrbench.core.errors import UserError
from snrbench.core.progress import progress
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.running.attempts import waiting_for
from snrbench.pipeline.running.loading import Loaded
from snrbench.pipeline.runs import Trained
from snrbench.store.files import TEMPORARY, write_dataset
from snrbench.store.provenance import provenance
from snrbench.training.checkpoints import Checkpoint, checkpoint_dataset
from snrbench.training.loop import CannotStack, Loop, Run
from snrbench.training.recipe import stacking_pays


def finish_training(job: TrainJob, loaded: Loaded) -> Checkpoint:
    """Store each checkpoint that is missing, going on from the latest one before it."""
    training, folder = job.training, _RunFolder(job, loaded)
    with folder.writing():
        missing = [epoch for epoch in job.epochs if not training.checkpoint(epoch).exists()]
        for epoch in missing:
            run = folder.resume(epoch)
            if (step := run.start.state.step) and epoch == missing[0]:
                print(f"{training.name} goes on from step {step:,}", file=sys.stderr)
            try:
                with ExitStack() as held:
                    _train({folder: run} | dict(_others(job, loaded, run, epoch, held)), epoch)
            except CannotStack:
                _train({folder: folder.resume(epoch)}, epoch)

    last = loaded.checkpoint(training, job.last.path)
    if last.declined:
        print(f"{training.name} is declined: {last.declined}", file=sys.stderr)
    if last.diverged_step:
        print(f"{training.name} diverged at step {last.diverged_step:,}", file=sys.stderr)
    return last


class _RunFolder:
    """Saves a run every few minutes, and when it is told to stop."""

    def __init__(self, job: TrainJob, loaded: Loaded):
        self.training, self.loaded = job.training, loaded
        self.folder, self.interval = job.training.curves.parent, 60 * job.checkpoint_minutes
        self.signal = 0
        self._saved_at = time.monotonic()
        self._superseded: list[Path] = []

    def resume(self, epoch: int) -> Run:
        """From the last checkpoint on the way to the end of `epoch`, or else from the start."""
        training, recipe, loaded = self.training, self.training.recipe, self.loaded
        steps = math.ceil(len(loaded.data.train) / recipe.batch_size)
        earlier = [one for one in training.stored(steps) if one.step <= epoch * steps]
        self._superseded = [one.path for one in earlier if not one.kept]
        if earlier:
            start = loaded.checkpoint(training, earlier[-1].path)
        else:
            start = Checkpoint.start(loaded.model.initial(loaded.data.train, recipe.seed))
        return Run(recipe, start, *loaded.estimators([recipe.estimator], training.code))

    def due(self) -> bool:
        return bool(self.signal) or time.monotonic() - self._saved_at >= self.interval

    def save(self, checkpoint: Checkpoint, keep: bool) -> None:
        loaded = self.loaded
        checkpoint = replace(checkpoint, proof=loaded.prover.prove(checkpoint.state.parameters))
        constants = loaded.model.unchanging() if keep else None
        trained = Trained(training=self.training, epoch=checkpoint.epoch)
        path = trained.path if keep else self.training.step_checkpoint(checkpoint.state.step)
        attributes = provenance(trained.to_json(), self.training.recipe.seed, loaded.backend)
        attributes["revision"] = self.training.revision or 1
        write_dataset(checkpoint_dataset(checkpoint, constants).assign_attrs(attributes), path)
        for old in set(self._superseded) - {path}:
            old.unlink()
        self._superseded, self._saved_at = [] if keep else [path], time.monotonic()

    def stop_if_told(self, step: int) -> None:
        if self.signal:
            raise UserError(
                f"{signal.Signals(self.signal).name} stopped {self.training.name}, which is saved "
                f"at step {step:,}. The same command goes on from there"
            )

    def _lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")

    def _tidy(self) -> None:
        for unfinished in self.folder.glob(TEMPORARY.format("*")):
            unfinished.unlink()

    def claim(self, held: ExitStack) -> bool:
        """Be the folder's only writer until `held` closes, unless another process is."""
        try:
            held.enter_context(self._lock().acquire(blocking=False))
        except Timeout:
            return False
        self._tidy()
        return True

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the folder's only writer, and turn a signal to stop into a last checkpoint."""
        with waiting_for(self._lock(), f"trains {self.folder}"):
            self._tidy()
            handlers = {
                number: signal.signal(number, lambda caught, _: setattr(self, "signal", caught))
                for number in (signal.SIGTERM, signal.SIGINT)
            }
            try:
                yield
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)


def _others(
    job: TrainJob, loaded: Loaded, own: Run, epoch: int, held: ExitStack
) -> Iterator[tuple[_RunFolder, Run]]:
    """The runs of its stack that are at its step, and that no other job is training."""
    pays = loaded.backend.device != "cpu" or stacking_pays(loaded.model, own.recipe)
    for recipe in job.stack if pays and loaded.model.stackable else ():
        folder = _RunFolder(other := job.of(recipe), loaded)
        ready = all(one.output.exists() for one in other.needs)
        if recipe == own.recipe or not ready or not folder.claim(held):
            continue
        try:
            run = folder.resume(epoch)
        except UserError:  # its own job will name what is wrong with its files
            continue
        if _place(run.start) == _place(own.start):
            yield folder, run


def _train(runs: Mapping[_RunFolder, Run], epoch: int) -> None:
    """The job's own run is first."""
    folders = list(runs)
    own, loaded, (recipe, start, _) = folders[0], folders[0].loaded, runs[folders[0]]

    def due() -> bool:  # a run that has diverged isn't saved, and so is always due
        return bool(own.signal) or all(one.due() for one in folders)

    def save(found: Mapping[int, Checkpoint], keep: bool = False) -> None:
        for i, checkpoint in found.items():
            folders[i].save(checkpoint, keep)
        own.stop_if_told(max(one.state.step for one in found.values()))

    points, company = len(loaded.data.train), f" and {len(runs) - 1} more" * (len(runs) > 1)
    title = f"Training {own.training.name}{company} on {loaded.backend.name}, to epoch {epoch}"
    done = start.epoch * points + start.batch * recipe.batch_size
    with progress(title, epoch * points, "point", done) as bar:
        loop = Loop(loaded.backend, loaded.model, loaded.data, [*runs.values()])
        ends = loop.train(epoch, due, save, bar.update)
    save(dict(enumerate(ends)), keep=True)


def _place(checkpoint: Checkpoint) -> tuple[int, int, int]:
    return checkpoint.epoch, checkpoint.batch, checkpoint.state.step
