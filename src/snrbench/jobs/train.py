"""The job that trains a run, and with it the others of its stack."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import xarray as xr

from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.models import Model
from snrbench.core.progress import progress
from snrbench.data import Data
from snrbench.jobs.checkpoints import RunFolder
from snrbench.jobs.loading import open_estimators, open_setup
from snrbench.plan.compute import TrainJob
from snrbench.store.provenance import provenance
from snrbench.training.checkpoints import Checkpoint, curves_dataset
from snrbench.training.loop import CannotStack, Loop, Run
from snrbench.training.proof import Prover
from snrbench.training.recipe import stacking_pays


def train_model(job: TrainJob) -> xr.Dataset:
    backend, model, data = open_setup(job.training.setup)
    curves = curves_dataset(finish_training(job, backend, model, data))
    return curves.assign_attrs(provenance(job.to_json(), job.training.recipe.seed, backend))


def finish_training(job: TrainJob, backend: Backend, model: Model, data: Data) -> Checkpoint:
    """Store each checkpoint that is missing, going on from the latest one before it."""
    training, trainer = job.training, _Trainer(job, backend, model, data)
    with trainer.folder.writing():
        missing = [epoch for epoch in job.epochs if not training.checkpoint(epoch).exists()]
        for epoch in missing:
            run = trainer.resumed(trainer.folder, epoch)
            if (step := run.start.state.step) and epoch == missing[0]:
                print(f"{training.name} goes on from step {step:,}", file=sys.stderr)
            try:
                with ExitStack() as held:
                    others = dict(trainer.others(run, epoch, held))
                    trainer.train({trainer.folder: run} | others, epoch)
            except CannotStack:
                trainer.train({trainer.folder: trainer.resumed(trainer.folder, epoch)}, epoch)

    last = trainer.folder.read(training.checkpoint(job.epochs[-1]))
    if last.declined:
        print(f"{training.name} is declined: {last.declined}", file=sys.stderr)
    if last.diverged_step:
        print(f"{training.name} diverged at step {last.diverged_step:,}", file=sys.stderr)
    return last


class _Trainer:
    def __init__(self, job: TrainJob, backend: Backend, model: Model, data: Data):
        self.job, self.backend, self.model, self.data = job, backend, model, data
        self._steps = math.ceil(len(data.train) / job.training.recipe.batch_size)
        self.folder = RunFolder(job, Prover(backend, model, data), self._steps)

    def resumed(self, folder: RunFolder, epoch: int) -> Run:
        recipe, code = folder.training.recipe, folder.training.code
        start = folder.resume(epoch) or Checkpoint.start(
            self.model.initial(self.data.train, recipe.seed)
        )
        return Run(recipe, start, *open_estimators(self.backend, [recipe.estimator], code))

    def others(self, own: Run, epoch: int, held: ExitStack) -> Iterator[tuple[RunFolder, Run]]:
        """The runs of its stack that are at its step, and that no other job is training."""
        pays = self.backend.device != "cpu" or stacking_pays(self.model, own.recipe)
        for recipe in self.job.stack if pays and self.model.stackable else ():
            folder = RunFolder(job := self.job.of(recipe), self.folder.prover, self._steps)
            ready = all(one.output.exists() for one in job.needs)
            if recipe == own.recipe or not ready or not folder.claim(held):
                continue
            try:
                run = self.resumed(folder, epoch)
            except UserError:  # its own job will name what is wrong with its files
                continue
            if _place(run.start) == _place(own.start):
                yield folder, run

    def train(self, runs: Mapping[RunFolder, Run], epoch: int) -> None:
        """The job's own run is first."""
        folders, (recipe, start, _) = list(runs), runs[self.folder]

        def due() -> bool:  # a run that has diverged isn't saved, and so is always due
            return bool(self.folder.signal) or all(one.due() for one in folders)

        def save(found: Mapping[int, Checkpoint], keep: bool = False) -> None:
            for i, checkpoint in found.items():
                folders[i].save(checkpoint, keep, self.model.unchanging() if keep else None)
            self.folder.stop_if_told(max(one.state.step for one in found.values()))

        points, company = len(self.data.train), f" and {len(runs) - 1} more" * (len(runs) > 1)
        title = (
            f"Training {self.job.training.name}{company} on {self.backend.name}, to epoch {epoch}"
        )
        done = start.epoch * points + start.batch * recipe.batch_size
        with progress(title, epoch * points, "point", done) as bar:
            loop = Loop(self.backend, self.model, self.data, [*runs.values()])
            ends = loop.train(epoch, due, save, bar.update)
        save(dict(enumerate(ends)), keep=True)


def _place(checkpoint: Checkpoint) -> tuple[int, int, int]:
    return checkpoint.epoch, checkpoint.batch, checkpoint.state.step
