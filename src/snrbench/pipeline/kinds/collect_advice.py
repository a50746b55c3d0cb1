"""Joining the trials of an experiment's budgets into advice.nc."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

from snrbench.compare.race import Choice
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._experiment import ExperimentJob
from snrbench.pipeline.kinds.advance_trial import TrialStageJob, final_stages
from snrbench.pipeline.kinds.prepare_data import read_data
from snrbench.store.files import read_attributes, read_dataset
from snrbench.store.provenance import combined_provenance


class CollectAdviceJob(ExperimentJob):
    rule, pattern = "collect_advice", "results/{experiment}/advice.nc"

    @classmethod
    def of_experiment(cls, config: Config, name: str) -> Self | None:
        asked = config.experiments[name].trial
        return cls(config=config.only(name, "snr", "evaluate")) if asked else None

    @property
    def needs(self) -> list[Job]:
        return [*final_stages(self.grid)]

    def run(self) -> Dataset:
        from snrbench.compare.trial.dataset import DENSITY_COUNTS, advice_dataset

        stages, section = final_stages(self.grid), self.grid.experiment.trial
        assert section is not None
        trial, setup = stages[0].trial, stages[0].setup
        data = read_data(setup.data.output)
        attributes = [read_attributes(run.output) for one in stages for run in one.needs[1:]]
        # The last decision is made again, so a new rule for it needs only this job's revision.
        states = {one.trial: one.decided() for one in stages}
        checkpoints = {one.trial: _best_checkpoint(one, states[one.trial]) for one in stages}
        return advice_dataset(states, checkpoints).assign_attrs(
            combined_provenance(self.config.to_json(), self.config.seed, attributes),
            **dict(zip(DENSITY_COUNTS, _density_counts(stages), strict=True)),
            backend=setup.backend,
            epochs=trial.epochs,
            short_epochs=trial.short_epochs,
            batch_size=trial.batch_size,
            schedule=trial.schedule,
            weight_decay=trial.weight_decay or 0,
            clip_norm=trial.clip_norm or 0,
            learning_rates=list(trial.learning_rates),
            evaluation_samples=trial.score_samples,
            evaluation_points=len(data.test[: trial.score_points]),
            training_points=len(data.train),
            validation_points=len(data.validation[: trial.score_points]),
            held_out_points=section.validation or 0,
        )


def _best_checkpoint(final: TrialStageJob, choices: list[Choice]) -> str:
    """That of the recommended choice's seed with the best validation score."""
    (best,) = (one for one in choices if one.outcome == "recommended")
    runs = final.runs([replace(best, outcome="")])[: int(best.values["seeds"])]
    return max(runs, key=lambda run: run.scores().validation).last.path.as_posix()


def _density_counts(stages: Iterable[TrialStageJob]) -> tuple[int, int]:
    """The runs whose model gave no density to some training rows, and to some held-out ones."""
    skipping, unscored = set(), set()
    for stage in stages:
        while earlier := stage.awaits:
            for run in stage.runs(earlier.stored_state()):
                if -math.inf in run.scores()[:2]:
                    unscored.add(run.training.digest)
                if run.last.path.exists():  # a user may delete the losing runs, to save space
                    stored = read_dataset(run.last.path)
                    if stored["short_groups"] and not stored["diverged_step"]:
                        skipping.add(run.training.digest)
            stage = earlier
    return len(skipping), len(unscored)
