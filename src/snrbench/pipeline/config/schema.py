"""The config's sections."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from snrbench.compare.trial.state import Trial
from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit, folded
from snrbench.core.estimators import labelled, table_order
from snrbench.data.sources import NONE
from snrbench.measurement.problem import Cell
from snrbench.pipeline.config.advice import Advice, TrialSection
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.fields import (
    Backends,
    Count,
    Decay,
    Device,
    Distinct,
    Dtype,
    EstimatorLabel,
    GridName,
    Positive,
    Replicates,
    ReplicatesOrAuto,
    Schedule,
    Section,
    Seed,
    Sorted,
    Switch,
    Text,
    Weight,
    Whole,
)
from snrbench.pipeline.config.model_section import ModelSection
from snrbench.pipeline.config.models import AnyModelSection
from snrbench.pipeline.config.own import Code, code_of
from snrbench.pipeline.config.suite import Suite

REFERENCE_K = 5000
_TRAINING_K = 8
_DISCRETE_DEFAULTS: dict[str, dict[str, Any]] = {
    "snr": {"estimators": ["vimco", "ovis"]},
    "train": {"runs": {"K": _TRAINING_K}},
}


class Objective(Section):
    estimator: EstimatorLabel = "iwae"
    M: Count = 1
    K: Count = 1

    @property
    def key(self) -> tuple[str, int, int]:
        return labelled(self.estimator).key, self.M, self.K

    def __lt__(self, other: Self) -> bool:
        first, second = (
            (table_order(o.estimator), o.M, o.K, o.model_dump_json()) for o in (self, other)
        )
        return first < second


class Snr(Section):
    estimators: Distinct[EstimatorLabel] = ("iwae",)
    M: Sorted[Count] = (1,)
    K: Sorted[Count] = (1, 10, 100)
    grid: GridName = "full"
    max_samples: Count | None = None
    replicates: ReplicatesOrAuto = 1000
    precision: Annotated[Positive, Field(lt=1)] | None = None
    max_replicates: Replicates | None = None
    max_draws: Count | None = None
    reference_K: Annotated[Count, Field(le=limits.SAMPLES)] | None = None
    batch_size: Count | None = None
    epochs: Sorted[Whole] | None = None
    runs: Sorted[Objective] | None = None
    seeds: Sorted[Seed] | None = None

    @property
    def cells(self) -> list[tuple[int, int]]:
        return [
            (M, K)
            for M in self.M
            for K in self.K
            if (self.max_samples or M * K) >= M * K
            and (self.grid == "full" or self.M[0] == M or self.K[0] == K)
        ]

    def cell(self, M: int, K: int) -> Cell:
        auto = isinstance(self.replicates, str)
        most = self.max_replicates or 100_000 if auto else self.replicates
        if self.max_draws:
            most = min(most, self.max_draws // (M * K))
        return Cell(M, K, most, self.precision or 0.05 if auto else None)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_limit("the number of cells", len(self.M) * len(self.K), limits.CELLS, "List fewer")
        check_limit(
            "the number of estimators", len(self.estimators), limits.ESTIMATORS, "List fewer"
        )
        if not self.cells:
            least = self.M[0] * self.K[0]
            raise UserError(f"max_samples skips every cell. Raise it to {least} or more")
        largest = max(M * K for M, K in self.cells)
        check_limit("M × K", largest, limits.SAMPLES, "Lower M or K")
        if self.max_draws and self.max_draws < 2 * largest:
            raise UserError(
                f"max_draws leaves a cell no replicates. Raise it to {2 * largest} or more"
            )
        if (self.precision or self.max_replicates) and not isinstance(self.replicates, str):
            raise UserError(
                "precision and max_replicates need replicates: auto. Set it, or remove them"
            )
        return self


class Run(Objective):
    learning_rate: Sorted[Positive] | None = None


class Train(Section):
    runs: Sorted[Run] = (Run(K=_TRAINING_K),)
    epochs: Annotated[Count, Field(le=limits.EPOCHS)] = 10
    batch_size: Count = 20
    learning_rate: Sorted[Positive] = (1e-3,)
    schedule: Schedule = "constant"
    seeds: Sorted[Seed] | None = None
    checkpoint_minutes: Positive = 3
    # What changes nothing is stored as None, so that typing it trains nothing again.
    kl_weight: Annotated[Weight | None, AfterValidator(lambda v: None if v == 1 else v)] = None
    kl_warmup: Annotated[Whole | None, AfterValidator(lambda epochs: epochs or None)] = None
    sparse: Switch = None
    weight_decay: Decay = None
    clip_norm: Positive | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        largest = self.batch_size * max(run.M * run.K for run in self.runs)
        check_limit("batch_size × M × K", largest, limits.TRAINING_SAMPLES, "Lower one")
        return self


class Evaluate(Section):
    samples: Annotated[Count, Field(le=limits.SAMPLES)] = 5000
    points: Count | None = None
    epochs: Sorted[Count] | None = None
    tolerance: Positive | None = None
    K: Annotated[Count, Field(le=limits.SAMPLES)] | None = None


def _defaulted(given: Any, defaults: dict[str, Any]) -> Any:
    if not isinstance(given, dict):
        return given
    given = {key: value for key, value in given.items() if value is not None}
    return {key: value for key, value in defaults.items() if key not in map(folded, given)} | given


class Experiment(Section):
    model: AnyModelSection
    backends: Backends | None = None
    data: DataSet | None = None
    train: Train | None = None
    snr: Snr | None = None
    evaluate: Evaluate | None = None
    advice: Advice | None = None
    code: dict[str, Code] | None = None  # of the user's estimators

    @model_validator(mode="before")
    @classmethod
    def _discrete_defaults(cls, given: Any) -> Any:
        """iwae can't run on discrete latents, so those have other default estimators."""
        model = given.get("model") if isinstance(given, dict) else None
        if not isinstance(model, ModelSection) or not model.record.discrete:
            return given
        filled = dict(given)
        for name, default in _DISCRETE_DEFAULTS.items():
            if isinstance(given.get(name), dict):
                section = filled[name] = _defaulted(given[name], default)
                for key in (key for key in section if folded(key) == "runs"):
                    runs = section[key] if isinstance(section[key], list) else [section[key]]
                    section[key] = [_defaulted(run, {"estimator": "vimco"}) for run in runs]
        return filled

    @field_validator("snr")
    @classmethod
    def _in_one_order(cls, snr: Snr | None) -> Snr | None:
        """Of two labels for one estimator, the first in that order stays."""
        once: dict[str, str] = {}
        for label in sorted(snr.estimators if snr else (), key=table_order):
            once.setdefault(labelled(label).key, label)
        return snr and snr.model_copy(update={"estimators": tuple(once.values())})

    @property
    def trial(self) -> TrialSection | None:
        return self.advice.trial if self.advice else None

    def trials(self, seed: int) -> list[Trial]:
        """By default they train as the train section does, since that is what they advise on."""
        train = self.train or Train()
        epochs = self.train.epochs if self.train else None
        return self.advice.trials(epochs, train, seed) if self.advice else []

    @property
    def all_estimators(self) -> list[str]:
        """With those that a trial lists."""
        return sorted({*self.estimators, *((self.trial.estimators or ()) if self.trial else ())})

    @property
    def estimators(self) -> list[str]:
        """Those that are measured or trained, outside any trial."""
        runs = self.train.runs if self.train else ()
        measured = self.snr.estimators if self.snr else ()
        return sorted({*measured, *(run.estimator for run in runs)})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        name, synthetic = self.model.name, self.model.record.synthetic
        if self.data and synthetic:
            raise UserError(f"the {name} model draws its own points. Remove data")
        if self.snr and self.snr.reference_K and synthetic:
            raise UserError(f"the {name} model's log p(x) is exact. Remove snr.reference_K")
        if self.data and self.data.binarize is not None and not self.model.record.users_code:
            raise UserError(f"the {name} model's likelihood decides data.binarize. Remove it")
        if self.advice and not (self.snr or self.trial):
            raise UserError(
                "advice needs cells to list or a trial to run. Add an snr section, or advice.trial"
            )
        if (
            self.trial
            and self.trial.validation
            and (synthetic or (self.data and (self.data.validation or self.data.name == NONE)))
        ):
            raise UserError("there are validation points already. Remove advice.trial.validation")
        for trial in (one for one in self.trials(0) if one.unit == "samples"):
            size = trial.batch_size * int(trial.budget)
            check_limit(
                "the trial's batch_size × samples", size, limits.TRAINING_SAMPLES, "Lower one"
            )
        if self.evaluate:
            self._can_evaluate(self.evaluate)
        if self.snr and not self.train:
            for key in ("epochs", "runs", "seeds"):
                if getattr(self.snr, key):
                    raise UserError(
                        f"snr.{key} names checkpoints. Add a train section, or remove it"
                    )
        if self.train:
            self._checkpoints_exist(self.train)
        return self

    def _can_evaluate(self, asked: Evaluate) -> None:
        if self.train:
            if asked.K:
                raise UserError("a run's scores take evaluate.samples. Write that in place of K")
        elif not self.model.record.users_code:
            raise UserError("evaluate scores trained models. Add a train section, or remove it")
        elif asked.epochs or asked.samples != Evaluate().samples:
            raise UserError(
                "with no train section, evaluate scores the model's weights. Remove its epochs, "
                "and write K in place of samples"
            )

    def _checkpoints_exist(self, train: Train) -> None:
        for key, section in {"snr": self.snr, "evaluate": self.evaluate}.items():
            if section and section.epochs and section.epochs[-1] > train.epochs:
                raise UserError(
                    f"{key}.epochs has {section.epochs[-1]}, but train.epochs is "
                    f"{train.epochs}. Lower the first or raise the second"
                )
        for run in self.snr.runs or () if self.snr else ():
            if run.key not in (trained.key for trained in train.runs):
                raise UserError(
                    f"snr.runs has {run.estimator} at M = {run.M}, K = {run.K}. "
                    "Add it to train.runs"
                )


# These names go into a scheduler's command line, so their characters are restricted.
_Name = Annotated[Text, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.,-]*$")]


def _one_type(name: str) -> str:
    if "," in name:
        raise ValueError(f"a job can ask for only one type of GPU, such as {name.split(',')[0]}")
    return name


class Cluster(Section):
    """What a scheduler is asked for. No result depends on it."""

    gpu_type: Annotated[_Name, AfterValidator(_one_type)] | None = None
    gpu_partition: _Name | None = None
    max_minutes: Count = 240


class Config(Section):
    """A study, with its sweeps expanded."""

    backends: Backends = ("torch", "tfp")
    device: Device = "auto"
    gpu: bool = False
    cluster: Cluster = Field(Cluster(), exclude=True)  # so that a change to it reruns nothing
    seed: Seed = 0
    dtype: Dtype = "float32"
    experiments: dict[str, Experiment]
    suite: Suite | None = None  # with it, the experiments are its tasks

    @model_validator(mode="after")
    def _seeds_exist(self) -> Self:
        for name, one in self.experiments.items():
            if one.snr and one.train:
                for seed in set(one.snr.seeds or ()).difference(one.train.seeds or [self.seed]):
                    raise UserError(
                        f"experiments.{name}.snr.seeds has {seed}. Add it to train.seeds"
                    )
        return self

    def only(self, name: str, *without: str) -> "Config":
        """One experiment, less the sections that a result doesn't depend on."""
        experiment = self.experiments[name]
        alone = experiment.model_copy(update=dict.fromkeys(("backends", *without)))
        if (
            experiment.trial and not alone.trial
        ):  # so that the trial's estimators rerun nothing else
            alone = alone.model_copy(
                update={"code": code_of(experiment.estimators, experiment.code)}
            )
        backends = experiment.backends or self.backends
        return self.model_copy(update={"backends": backends, "experiments": {name: alone}})

    def to_json(self) -> str:
        """Also valid as a config file."""
        return self.model_dump_json(exclude_none=True)
