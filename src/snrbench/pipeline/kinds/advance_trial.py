"""Making one decision of a trial, and storing the trial's state after it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from snrbench.compare.race import Choice, Scores, racing
from snrbench.compare.trial.state import Stage, Trial, largest_state, runs_before
from snrbench.core.errors import UserError
from snrbench.pipeline.config.own import Code, code_of
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.check_model import model_needs
from snrbench.pipeline.kinds.train_trial_run import TrialRunJob
from snrbench.pipeline.nominal import MB, Work
from snrbench.pipeline.runs import Setup, Subject, Trained, Training
from snrbench.pipeline.sizes import Sizes
from snrbench.training.recipe import Recipe


class TrialStageJob(Job):
    rule, pattern = "advance_trial", "results/{experiment}/jobs/trial/stage-{job}.json"
    setup: Setup
    trial: Trial
    code: dict[str, Code] | None = None
    stage: Stage

    @property
    def awaits(self) -> "TrialStageJob | None":
        return self.model_copy(update={"stage": Stage(self.stage - 1)}) if self.stage else None

    @property
    def needs(self) -> list[Job]:
        if earlier := self.awaits:
            # The gains are of all the finalists, including those that have left the race.
            finalists = earlier.needs[1:] if self.stage == Stage.CLOSE else []
            runs = (*finalists, *self.runs(earlier.planned_state()))
            return [earlier, *{run.output: run for run in runs}.values()]
        return model_needs(self.setup, self.trial.seeds[0], self.trial.estimators or (), self.code)

    @property
    def runs_on(self) -> Setup | None:
        return self.setup if self.stage <= Stage.SHORTLIST else None

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.setup.data.experiment, "job": f"{self.stage:d}-{self.digest}"}

    def stored_state(self) -> list[Choice]:
        try:
            return [Choice(**fields) for fields in json.loads(self.output.read_bytes())]
        except (ValueError, TypeError):
            raise UserError(
                f"{self.output} is damaged or cut short. Delete it, and run the workflow again"
            ) from None

    def planned_state(self) -> list[Choice]:
        """The state that this job stored, or until then the largest that it could."""
        if self.output.exists():
            return self.stored_state()
        earlier = self.awaits.planned_state() if self.awaits else None
        return largest_state(self.stage, self.trial, self.setup.model.record.discrete, earlier)

    def runs(self, choices: Sequence[Choice]) -> list[TrialRunJob]:
        """Those that this stage reads, given the state that it starts from."""
        return [*map(self.run_of, runs_before(self.stage, self.trial, choices))]

    def run_of(self, recipe: Recipe) -> TrialRunJob:
        trial, stage = self.trial, self.stage
        return TrialRunJob(
            training=Training.of(self.setup, recipe, code_of([recipe.estimator], self.code)),
            epochs=(trial.epochs_before(stage),),
            samples=trial.samples_before(stage),
            points=trial.score_points,
            test=stage > Stage.SHORTLIST,
        )

    def work(self, sizes: Sizes) -> Work:
        if not self.runs_on:
            return super().work(sizes)
        # A rough count: timing or measuring a choice is like 500 of its training steps.
        choices = self.planned_state()
        samples = self.trial.batch_size * sum(one.M * one.K for one in choices)
        return Work(starts=2, traces=len(choices), trained=500 * samples)

    def memory(self, sizes: Sizes) -> int:
        return 1000 * MB if self.runs_on else 0

    def run(self) -> str:
        choices = self.decided() if self.awaits else self._formed()
        return json.dumps([*map(asdict, choices)], indent=1)

    def decided(self) -> list[Choice]:
        """The state after this stage, from the one before it and the stored scores of its runs."""
        from snrbench.compare.trial.decisions import decide

        assert self.awaits
        trial, choices = self.trial, self.awaits.stored_state()

        def run(choice: Choice, rate: float, seed: int) -> Scores:
            return self.run_of(trial.recipe(choice, rate, seed)).scores()

        def measure(rate: float) -> None:
            pilot = self.run_of(trial.recipe(choices[0], rate, trial.seeds[0]))
            self._measure(racing(choices), pilot.last)

        decide(self.stage, trial, choices, run, measure)
        return choices

    def _subject(self, trained: Trained | None) -> Subject:
        return Subject(trained=trained, batch_size=self.trial.batch_size, seed=self.trial.seeds[0])

    def _formed(self) -> list[Choice]:
        from snrbench.compare.trial.choices import form_choices

        loaded = self.setup.load()
        problem = loaded.problem(self._subject(None))
        estimators = partial(loaded.estimators, code=self.code)
        return form_choices(loaded.backend, problem, self.trial, estimators)

    def _measure(self, choices: list[Choice], pilot: Trained) -> None:
        from snrbench.compare.trial.shortlist import measure_choices

        loaded = self.setup.load()
        problem = replace(loaded.problem(self._subject(pilot)), origin=None)
        labels = list(dict.fromkeys(one.estimator for one in choices))
        measure_choices(loaded.backend, problem, choices, loaded.checked(labels, self.code))


def final_stages(grid: Grid) -> list[TrialStageJob]:
    """The last job of each budget's trial, which runs on the faster backend."""
    setup, section = grid.fastest, grid.experiment.trial
    if section and section.validation:  # the experiment's other jobs keep all their points
        source = setup.data.source.model_copy(update={"validation": section.validation})
        setup = setup.model_copy(update={"data": setup.data.model_copy(update={"source": source})})
    return [
        TrialStageJob(
            setup=setup, trial=trial, code=grid.code(trial.estimators or ()), stage=Stage.CLOSE
        )
        for trial in grid.experiment.trials(grid.config.seed)
    ]
