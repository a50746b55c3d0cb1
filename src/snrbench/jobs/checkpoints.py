"""Reading and saving a run's checkpoints, so that it can stop at any moment."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from snrbench.core.errors import UserError
from snrbench.core.models import Parameters
from snrbench.jobs.attempts import waiting_for
from snrbench.plan.compute import TrainJob
from snrbench.plan.runs import Trained, Training, stored_checkpoints
from snrbench.store.files import TEMPORARY, read_dataset, write_dataset
from snrbench.store.provenance import provenance
from snrbench.training.checkpoints import Checkpoint, checkpoint_dataset, to_checkpoint
from snrbench.training.proof import Prover


def open_checkpoint(path: Path) -> tuple[Trained, Checkpoint]:
    stored = read_dataset(path)
    try:
        return Trained.model_validate_json(stored.attrs["config"]), to_checkpoint(stored)
    except (ValidationError, KeyError):
        raise UserError(f"{path} is not a checkpoint. Give one of a run's epoch-N.nc") from None


def read_checkpoint(training: Training, path: Path) -> Checkpoint:
    if not path.exists():
        raise UserError(f"{path} is gone. To make it again, add --forcerun train_model")
    trained, checkpoint = open_checkpoint(path)
    if trained.training.digest != training.digest or path.name not in (
        trained.path.name,
        _step_name(checkpoint),
    ):
        raise UserError(f"{path} is from other settings. Move it out of that folder")
    return checkpoint


def require_fit(prover: Prover, training: Training, checkpoint: Checkpoint) -> None:
    """Call it before a checkpoint's parameters run through the model.

    The other backend's class is not held to the proof. The cross-check compares the two.
    """
    setup = training.setup
    if prover.backend.name == setup.backend and (misfit := prover.misfit(checkpoint)):
        raise UserError(
            f"{setup.model.name} is no longer the model that trained {training.curves.parent}: "
            f"{misfit}. Something that it uses has changed, such as an environment variable, an "
            "installed package or an unseeded random number. Undo that, or move "
            f"results/{setup.data.experiment} away to train again"
        )


def _step_name(checkpoint: Checkpoint) -> str:
    return f"step-{checkpoint.state.step}.nc"


class RunFolder:
    """Saves a run every few minutes, and when it is told to stop."""

    def __init__(self, job: TrainJob, prover: Prover, steps_in_epoch: int):
        self.training, self.prover, self.steps_in_epoch = job.training, prover, steps_in_epoch
        self.folder, self.interval = job.training.curves.parent, 60 * job.checkpoint_minutes
        self.signal = 0
        self._saved_at = time.monotonic()
        self._superseded: list[Path] = []

    def resume(self, epoch: int) -> Checkpoint | None:
        """The last checkpoint on the way to the end of `epoch`."""
        stored = stored_checkpoints(self.training, self.steps_in_epoch)
        earlier = [one for one in stored if one.step <= epoch * self.steps_in_epoch]
        self._superseded = [one.path for one in earlier if not one.kept]
        return self.read(earlier[-1].path) if earlier else None

    def read(self, path: Path) -> Checkpoint:
        require_fit(self.prover, self.training, checkpoint := read_checkpoint(self.training, path))
        return checkpoint

    def due(self) -> bool:
        return bool(self.signal) or time.monotonic() - self._saved_at >= self.interval

    def save(
        self, checkpoint: Checkpoint, keep: bool = False, constants: Parameters | None = None
    ) -> None:
        checkpoint = replace(checkpoint, proof=self.prover.prove(checkpoint.state.parameters))
        trained = Trained(training=self.training, epoch=checkpoint.epoch)
        path = trained.path if keep else self.folder / _step_name(checkpoint)
        attributes = provenance(trained.to_json(), self.training.recipe.seed, self.prover.backend)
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
