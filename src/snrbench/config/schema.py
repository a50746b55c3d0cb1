"""The config's sections."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, model_validator

from snrbench import limits
from snrbench.architectures import Gaussian, Vae
from snrbench.config.data import DataSet
from snrbench.config.fields import (
    BackendName,
    Count,
    Device,
    Distinct,
    Dtype,
    EstimatorLabel,
    Listed,
    Positive,
    Real,
    Replicates,
    ReplicatesOrAuto,
    Schedule,
    Section,
    Seed,
    Sorted,
    Whole,
    lower,
)
from snrbench.errors import UserError, check_limit


class GaussianModel(Section):
    name: Literal["gaussian"]
    dim: Count = 20
    points: Count = 1024
    offset: Annotated[Real, Field(ge=0)] = Gaussian.offset
    variance: Positive = Gaussian.variance

    def architecture(self, features: int) -> Gaussian:
        return Gaussian(features, self.variance, self.offset)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_limit("points × dim", self.points * self.dim, limits.DATA_VALUES, "Lower one")
        return self


class VaeModel(Section):
    name: Literal["vae"]
    stochastic_layers: Annotated[Count, Field(le=2)] = 1
    latent: Count | None = None
    hidden: Listed[Count] = (200, 200)
    top_latent: Count | None = None
    top_hidden: Listed[Count] | None = None
    likelihood: Annotated[Literal["bernoulli", "gaussian"], BeforeValidator(lower)] = "bernoulli"

    @model_validator(mode="wrap")
    @classmethod
    def _burdas_sizes(cls, given: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        model = handler(given)
        sizes: dict[str, Any] = {"latent": 100, "top_latent": 50, "top_hidden": (100, 100)}
        if model.stochastic_layers == 1:
            if model.top_latent or model.top_hidden is not None:
                raise UserError("top_latent and top_hidden need stochastic_layers: 2. Set it")
            sizes = {"latent": 50}
        unset = {key: size for key, size in sizes.items() if getattr(model, key) is None}
        return model.model_copy(update=unset)

    def architecture(self, features: int) -> Vae:
        assert self.latent is not None
        top = self.top_latent or 0, self.top_hidden or ()
        return Vae(features, self.latent, self.hidden, *top, self.likelihood)


Model: TypeAlias = Annotated[GaussianModel | VaeModel, Field(discriminator="name")]
MODELS: dict[str, type[GaussianModel | VaeModel]] = {"gaussian": GaussianModel, "vae": VaeModel}


class Objective(Section):
    estimator: EstimatorLabel = "iwae"
    M: Count = 1
    K: Count = 1

    @property
    def key(self) -> tuple[str, int, int]:
        return self.estimator, self.M, self.K


class Snr(Section):
    estimators: Distinct[EstimatorLabel] = ("iwae",)
    M: Sorted[Count] = (1,)
    K: Sorted[Count] = (1, 10, 100)
    grid: Annotated[Literal["full", "axes"], BeforeValidator(lower)] = "full"
    max_samples: Count | None = None
    replicates: ReplicatesOrAuto = 1000
    precision: Annotated[Positive, Field(lt=1)] | None = None
    max_replicates: Replicates | None = None
    max_draws: Count | None = None
    reference_K: Annotated[Count, Field(le=limits.SAMPLES)] | None = None
    batch_size: Count | None = None
    epochs: Sorted[Whole] | None = None
    runs: Distinct[Objective] | None = None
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

    def sampling(self, M: int, K: int) -> tuple[int, float | None]:
        """The most replicates that a cell draws, and the precision at which it stops sooner."""
        auto = isinstance(self.replicates, str)
        most = self.max_replicates or 100_000 if auto else self.replicates
        if self.max_draws:
            most = min(most, self.max_draws // (M * K))
        return most, self.precision or 0.05 if auto else None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_limit("the number of cells", len(self.M) * len(self.K), limits.JOBS, "List fewer")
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
    learning_rate: Distinct[Positive] | None = None


class Train(Section):
    runs: Distinct[Run] = (Run(K=8),)
    epochs: Annotated[Count, Field(le=limits.EPOCHS)] = 10
    batch_size: Count = 20
    learning_rate: Distinct[Positive] = (1e-3,)
    schedule: Schedule = "constant"
    seeds: Sorted[Seed] | None = None
    checkpoint_minutes: Positive = 3

    @model_validator(mode="after")
    def _fits(self) -> Self:
        largest = self.batch_size * max(run.M * run.K for run in self.runs)
        check_limit("batch_size × M × K", largest, limits.TRAINING_SAMPLES, "Lower one")
        return self


class Evaluate(Section):
    samples: Annotated[Count, Field(le=limits.SAMPLES)] = 5000
    points: Count | None = None
    epochs: Sorted[Count] | None = None


class Experiment(Section):
    model: Model
    backends: Distinct[BackendName] | None = None
    data: DataSet | None = None
    train: Train | None = None
    snr: Snr | None = None
    evaluate: Evaluate | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.data and isinstance(self.model, GaussianModel):
            raise UserError("the gaussian model draws its own points. Remove data")
        if self.snr and self.snr.reference_K and isinstance(self.model, GaussianModel):
            raise UserError("the gaussian model's log p(x) is exact. Remove snr.reference_K")
        if self.evaluate and not self.train:
            raise UserError("evaluate scores trained models. Add a train section, or remove it")
        if self.snr and not self.train:
            for key in ("epochs", "runs", "seeds"):
                if getattr(self.snr, key):
                    raise UserError(
                        f"snr.{key} names checkpoints. Add a train section, or remove it"
                    )
        if self.train:
            self._checkpoints_exist(self.train)
        return self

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


class Config(Section):
    """A study, with its sweeps expanded."""

    backends: Distinct[BackendName] = ("torch", "tfp")
    device: Device = "auto"
    seed: Seed = 0
    dtype: Dtype = "float32"
    experiments: dict[str, Experiment]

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
        backends = experiment.backends or self.backends
        return self.model_copy(update={"backends": backends, "experiments": {name: alone}})

    def to_json(self) -> str:
        """Also valid as a config file."""
        return self.model_dump_json(exclude_none=True)
