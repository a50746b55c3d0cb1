"""Fanning an experiment out into the jobs that compute."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from snrbench.compare.trial.state import PATH_ESTIMATORS
from snrbench.config.data import DataSet
from snrbench.config.own import Code, code_of
from snrbench.config.schema import REFERENCE_K, Config, Evaluate, Experiment, Snr, Train
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import labelled, unbiased_estimator
from snrbench.plan.checks import CheckEstimatorJob, estimator_checks
from snrbench.plan.compute import CostJob, EvaluateJob, ProbeJob, ReferenceJob, SnrJob, TrainJob
from snrbench.plan.placement import J, default_device, placed
from snrbench.plan.runs import Subject, Trained, Training
from snrbench.plan.setup import DataJob, Setup
from snrbench.training.recipe import Recipe

# The cross-check runs every estimator. Its options are 0.3, since at ½ a swap of β and 1 − β
# would go unseen.
PROBED = tuple(
    name + "".join(f":{key}=0.3" for key in record.options) for name, record in BUILT_IN.items()
)


@dataclass(frozen=True)
class Grid:
    config: Config  # of one experiment

    @property
    def name(self) -> str:
        (name,) = self.config.experiments
        return name

    @property
    def experiment(self) -> Experiment:
        return self.config.experiments[self.name]

    @cached_property
    def setups(self) -> list[Setup]:
        config, model = self.config, self.experiment.model
        given = self.experiment.data or DataSet()
        source = model.drawn_points(config.seed) or given
        data = DataJob(experiment=self.name, source=source, binary=model.binary(given))
        device = default_device(config)
        return [
            Setup(data=data, model=model, backend=backend, device=device, dtype=config.dtype)
            for backend in config.backends
        ]

    def _placed(self, job: J) -> J:
        return placed(job, self.config, self.experiment)

    @property
    def fastest(self) -> Setup:
        return min(self.setups, key=lambda setup: setup.backend != "torch")

    def code(self, labels: Iterable[str]) -> dict[str, Code] | None:
        return code_of(labels, self.experiment.code)

    def estimator_checks(self) -> list[CheckEstimatorJob]:
        return estimator_checks(self.fastest, self.experiment.all_estimators, self.experiment.code)

    @property
    def seeds(self) -> tuple[int, ...]:
        train = self.experiment.train
        return train.seeds if train and train.seeds else (self.config.seed,)

    @property
    def snr_epochs(self) -> tuple[int, ...]:
        snr, train = self.experiment.snr, self.experiment.train
        return (snr.epochs or (train.epochs,)) if snr and train else ()

    @property
    def evaluated_epochs(self) -> tuple[int, ...]:
        evaluate, train = self.experiment.evaluate or Evaluate(), self.experiment.train
        return tuple(sorted({*(evaluate.epochs or ()), train.epochs})) if train else ()

    @property
    def size(self) -> int:
        """The number of jobs, near enough for a limit, without making them."""
        snr, train = self.experiment.snr, self.experiment.train
        backends, runs = len(self.config.backends), 0
        if train:
            rates = sum(len(run.learning_rate or train.learning_rate) for run in train.runs)
            runs = backends * rates * len(self.seeds)
        models = runs * len(self.snr_epochs) if train else 1
        # A stage of a trial has at most three splits of each estimator, at each rate.
        tried = sum(
            6 * len(one.estimators or PATH_ESTIMATORS) * len(one.learning_rates)
            + 4 * len(one.seeds)
            for one in self.experiment.trials(0)
        )
        return (
            tried
            + runs * (1 + len(self.evaluated_epochs))
            + (models * backends * len(snr.cells) if snr else 0)
        )

    @cached_property
    def trainings(self) -> list[Training]:
        train = self.experiment.train
        if train is None:
            return []
        recipes: dict[object, Recipe] = {}  # a run that is listed twice is trained once
        for run in train.runs:
            for rate, seed in product(run.learning_rate or train.learning_rate, self.seeds):
                recipe = Recipe(
                    run.estimator, run.M, run.K, rate, train.schedule, train.batch_size, seed
                )
                recipes.setdefault((run.key, rate, seed), recipe)
        return [
            Training.of(setup, recipe, self.code([recipe.estimator]))
            for setup in self.setups
            for recipe in recipes.values()
        ]

    @property
    def measured(self) -> list[Training]:
        """The trainings whose checkpoints the SNR jobs measure."""
        snr = self.experiment.snr or Snr()
        runs = {run.key for run in snr.runs or ()}
        return [
            one
            for one in self.trainings
            if (
                not runs or (labelled(one.recipe.estimator).key, one.recipe.M, one.recipe.K) in runs
            )
            and one.recipe.seed in (snr.seeds or self.seeds)
        ]

    def train_jobs(self) -> list[TrainJob]:
        train = self.experiment.train or Train()
        epochs = tuple(sorted({*self.snr_epochs, *self.evaluated_epochs}))
        return [
            TrainJob(training=one, epochs=epochs, checkpoint_minutes=train.checkpoint_minutes)
            for one in self.trainings
        ]

    def evaluate_jobs(self) -> list[EvaluateJob]:
        evaluate = self.experiment.evaluate or Evaluate()
        return [
            EvaluateJob(
                trained=Trained(training=training, epoch=epoch),
                samples=evaluate.samples,
                points=evaluate.points,
            )
            for training in self.trainings
            for epoch in self.evaluated_epochs
        ]

    def snr_jobs(self) -> list[SnrJob]:
        experiment, snr = self.experiment, self.experiment.snr
        if snr is None:
            return []
        models: list[Trained | None] = [
            Trained(training=training, epoch=epoch)
            for training in self.measured
            for epoch in self.snr_epochs
        ]
        # The backends share one reference, from the faster of them.
        fastest, exact = self.fastest, experiment.model.record.synthetic
        references = [
            ReferenceJob(
                setup=fastest,
                subject=Subject.of(experiment.model, trained, snr.batch_size, self.config.seed),
                K=None if exact else snr.reference_K or REFERENCE_K,
            )
            for trained in (models if experiment.train else [None])
        ]
        labels, code = tuple(sorted(snr.estimators)), self.code(snr.estimators)
        return [
            self._placed(
                SnrJob(
                    setup=setup,
                    reference=reference,
                    estimators=labels,
                    code=code,
                    **snr.cell(M, K)._asdict(),
                )
            )
            for reference in map(self._placed, references)
            for setup in self.setups
            for M, K in snr.cells
        ]

    def cost_job(self) -> CostJob:
        """Steps are timed on the starting parameters, with a batch the size of the SNR's."""
        snr, train = self.experiment.snr or Snr(), self.experiment.train
        size = snr.batch_size or (train.batch_size if train else None)
        job = CostJob(
            setup=self.fastest,
            subject=Subject.of(self.experiment.model, None, size, self.seeds[0]),
            estimators=snr.estimators,
            cells=tuple(snr.cells),
            code=self.code(snr.estimators),
        )
        return self._placed(job)

    def probe_jobs(self) -> list[ProbeJob]:
        # A user's estimator exists on one backend only, so it can't be cross-checked.
        used = {label for label in self.experiment.estimators if not labelled(label).own}
        estimators = (*PROBED, *sorted(used.difference(PROBED)))
        plainest = unbiased_estimator(self.experiment.model.record.discrete, K=1)
        trained = tuple(sorted({*used, plainest.label}))
        jobs = [
            ProbeJob(
                setup=setup.model_copy(update={"dtype": "float64"}),
                estimators=estimators,
                trained=trained,
                seed=self.config.seed,
            )
            for setup in self.setups
        ]
        return [*map(self._placed, jobs)]
