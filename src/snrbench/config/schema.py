"""The config's sections."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from snrbench import limits
from snrbench.architectures import Gaussian, Vae, parameter_count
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
from snrbench.data import digits
from snrbench.errors import UserError


def check_limit(what: str, value: int, limit: int, fix: str) -> None:
    if value > limit:
        raise UserError(f"{what} is {value:,}, past the limit of {limit:,}. {fix}")


class GaussianModel(Section):
    name: Literal["gaussian"]
    dim: Count = 20
    points: Count = 1024
    offset: Annotated[Real, Field(ge=0)] = Gaussian.offset
    variance: Positive = Gaussian.variance

    @property
    def architecture(self) -> Gaussian:
        return Gaussian(self.dim, self.variance, self.offset)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_limit("points × dim", self.points * self.dim, limits.DATA_VALUES, "Lower one")
        return self


class VaeModel(Section):
    name: Literal["vae"]
    latent: Count = 50
    hidden: Listed[Count] = (200, 200)

    @property
    def architecture(self) -> Vae:
        return Vae(digits.FEATURES, self.latent, self.hidden)


Model: TypeAlias = Annotated[GaussianModel | VaeModel, Field(discriminator="name")]
MODELS: dict[str, type[GaussianModel | VaeModel]] = {"gaussian": GaussianModel, "vae": VaeModel}


class ImageData(Section):
    name: Annotated[Literal["digits"], BeforeValidator(lower)] = "digits"
    validation: Annotated[Whole, Field(lt=digits.TRAINING_POINTS)] = 0

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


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


class Run(Section):
    estimator: EstimatorLabel = "iwae"
    M: Count = 1
    K: Count = 1
    learning_rate: Distinct[Positive] | None = None


class Train(Section):
    runs: Distinct[Run] = (Run(K=8),)
    epochs: Annotated[Count, Field(le=limits.EPOCHS)] = 10
    batch_size: Count = 20
    learning_rate: Distinct[Positive] = (1e-3,)
    schedule: Schedule = "constant"
    seeds: Sorted[Seed] | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        largest = self.batch_size * max(run.M * run.K for run in self.runs)
        check_limit("batch_size × M × K", largest, limits.TRAINING_SAMPLES, "Lower one")
        return self


class Evaluate(Section):
    samples: Annotated[Count, Field(le=limits.SAMPLES)] = 5000
    points: Count | None = None


class Experiment(Section):
    model: Model
    backends: Distinct[BackendName] | None = None
    data: ImageData | None = None
    train: Train | None = None
    snr: Snr | None = None
    evaluate: Evaluate | None = None

    @property
    def training_points(self) -> int:
        if isinstance(self.model, GaussianModel):
            return self.model.points
        return digits.TRAINING_POINTS - (self.data or ImageData()).validation

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = parameter_count(self.model.architecture)
        check_limit("the model's number of parameters", count, limits.PARAMETERS, "Make it smaller")
        if self.data and isinstance(self.model, GaussianModel):
            raise UserError("the gaussian model draws its own points. Remove data")
        if self.snr and self.snr.reference_K and isinstance(self.model, GaussianModel):
            raise UserError("the gaussian model's log p(x) is exact. Remove snr.reference_K")
        if self.evaluate and not self.train:
            raise UserError("evaluate scores trained models. Add a train section, or remove it")
        if self.snr and self.snr.epochs:
            if not self.train:
                raise UserError("snr.epochs names checkpoints. Add a train section, or remove it")
            if self.snr.epochs[-1] > self.train.epochs:
                raise UserError(
                    f"snr.epochs has {self.snr.epochs[-1]}, but train.epochs is "
                    f"{self.train.epochs}. Lower the first or raise the second"
                )
        if self.snr and (self.snr.batch_size or 0) > self.training_points:
            raise UserError(
                f"snr.batch_size is {self.snr.batch_size}, but there are only "
                f"{self.training_points} training points. Lower it"
            )
        return self


class Config(Section):
    """A study, with its sweeps expanded."""

    backends: Distinct[BackendName] = ("torch", "tfp")
    device: Device = "auto"
    seed: Seed = 0
    dtype: Dtype = "float32"
    experiments: dict[str, Experiment]

    def only(self, name: str, *without: str) -> "Config":
        """One experiment, less the sections that a result doesn't depend on."""
        experiment = self.experiments[name]
        alone = experiment.model_copy(update=dict.fromkeys(("backends", *without)))
        backends = experiment.backends or self.backends
        return self.model_copy(update={"backends": backends, "experiments": {name: alone}})

    def to_json(self) -> str:
        """Also valid as a config file."""
        return self.model_dump_json(exclude_none=True)
