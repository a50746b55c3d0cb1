"""What a backend provides. Statistics, loops and files are written once, outside the backends.

Shapes: r replicates, n points, S = M·K samples (group by group), L latent units, E estimators,
C kept coordinates. Gradients are ascent directions, summed over the points.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from snrbench.backends.auditing import Parts, Relaxed, Rescaled
from snrbench.backends.checks.inspector import Inspector
from snrbench.backends.needs import Need
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model, Parameters
from snrbench.data import Data

Tensor: TypeAlias = Any  # the backend's own array type

# How many normals are drawn at a time: few enough for a CPU's cache, and many on a GPU.
CHUNK, DEVICE_CHUNK = 2**16, 2**22

# Burda et al.'s settings, for the gradient summed over the batch.
ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-4


# What is reported of a group's K weights. `dead` is the share of them whose logarithm is −∞.
WEIGHT_SUMMARIES = ("bound", "ess", "largest_weight", "dead")


class BlockResult(NamedTuple):
    """What a block of replicates gives."""

    gradients: Array  # [r, E, C]
    weights: Array  # [r, 4], the WEIGHT_SUMMARIES
    short: Array  # [r, E], how many groups had too few finite weights, and were left out


class Footprint(NamedTuple):
    """Bytes of working memory that each sample, point and replicate of a block adds."""

    sample: int
    point: int
    replicate: int


@dataclass(frozen=True)
class TrainingState:
    parameters: Parameters
    first_moment: Parameters
    second_moment: Parameters
    step: int
    estimator: "TrainingState | None" = None  # that of an estimator with parameters of its own

    @property
    def arrays(self) -> tuple[Parameters, Parameters, Parameters]:
        return self.parameters, self.first_moment, self.second_moment


class Pieces(Protocol):
    """A block's noise, cut along the samples. Iterating again gives the same values."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Each piece's place among the S samples, and its standard normals [r, n, s, L]."""


class Sampler(Protocol):
    footprint: Footprint

    def gradients(self, x: Tensor, noise: Pieces) -> BlockResult:
        """Gradients summed over x: [n, features], or [r, n, features] for fresh batches."""


class Choice(NamedTuple):
    estimator: Estimator
    M: int
    K: int


class Manner(NamedTuple):
    """How the runs of a stack take a step, besides their choices and rates."""

    sparse: bool = False
    weight_decay: float = 0  # AdamW's: each step takes this share of the rate off every parameter
    clip_norm: float = 0  # the most that the norm of the batch's mean gradient may be, if not 0


class Trainer(Protocol):
    """A stack: runs of one model and one M·K, which take each step together. Most are of one."""

    estimator: Estimator  # the first run's, with its `learner`, which each step trains too

    def step(
        self,
        x: Sequence[Tensor],
        eps: Sequence[Tensor],
        rates: Sequence[float],
        seed: int = 0,
        kl_weight: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        """One Adam step of each run, on its x [n, features] with its eps [1, n, S, L].

        Gives each run's summed bound and its number of short groups, which are left out of the
        mean. It doesn't wait for the device. So where a model draws numbers of its own, a CPU seeds
        them from eps, and a GPU from `seed`. A `kl_weight` other than 1 replaces theirs.
        """

    def states(self) -> list[TrainingState]: ...


class Scorer(Protocol):
    def load(self, parameters: Parameters) -> None: ...

    def log_weights(self, x: Tensor, eps: Tensor) -> Array:
        """log w [r, n, s] in float64, for x [n, features] and eps [r, n, s, L]."""

    def posterior_means(self, x: Tensor, eps: Tensor) -> Array:
        """The mean [r, n, s, units] of each latent unit under q, given the layer below it."""

    def slopes(self, x: Tensor, eps: Tensor) -> tuple[Array, Array]:
        """`log_weights` at r = 1, and their derivatives with respect to eps."""

    def unit_kl(self, x: Tensor, eps: Tensor) -> Array:
        """Each latent unit's KL from its prior [n, units], at the one sample eps [1, n, 1, L].

        It is exact for one latent whose distributions have a formula, and has no units if unknown.
        """

    def pictures(self, x: Tensor, eps: Tensor) -> Array:
        """The mean of p(x|z) [2, n, features] at a z from q, and from the prior, by eps's two r."""

    def parts(
        self, x: Tensor, eps: Tensor, kept: dict[str, Array], change: Rescaled | Relaxed | None
    ) -> Parts:
        """For eps [n, S, L]. It keeps a graph only if some entries are `kept`."""


class Resident(Protocol):
    def batches(self, size: int, seed: int, epoch: int, skip: int, count: int) -> Iterator[Tensor]:
        """The very batches of `Data.batches`, made `count` at a time."""


class Backend(Protocol):
    name: str
    device: str
    kernel: str
    block_bytes: int  # the working memory of one block
    noise_chunk: int  # how many normals are drawn at a time. Changing it changes the noise
    memory_error: type[Exception]  # what a full device raises

    def normals(self, head: Sequence[Tensor], seeds: Sequence[int]) -> Tensor:
        """The chunks in `head`, then a new chunk of float32 normals for each seed, end to end."""

    def tensor(self, values: Array) -> Tensor:
        """A copy on the device, in the model's dtype."""

    def split(self, values: Array, sizes: list[int]) -> Sequence[Tensor]:
        """One copy to the device, split along its rows into pieces of those sizes."""

    def resident(self, data: Data) -> Resident | None:
        """The training set on a GPU, or None where it stays with NumPy."""

    def read(self, scalars: Sequence[Tensor]) -> Array:
        """The values of scalars, or of like vectors, fetched from the device in one copy."""

    def cut(self, flat: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
        """The values from `start` on, in `shape` and the model's dtype."""

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...

    def sampler(
        self,
        model: Model,
        parameters: Parameters,
        estimators: Sequence[Estimator],
        M: int,
        K: int,
        kept: dict[str, Array],
    ) -> Sampler:
        """`kept` gives the flat indices to return of each parameter, in the order of C."""

    def trainer(
        self,
        model: Model,
        states: Sequence[TrainingState],
        choices: Sequence[Choice],
        manner: Manner = ...,
    ) -> Trainer:
        """The runs must all have taken as many steps."""

    def stacks(self, model: Model, estimator: Estimator) -> bool:
        """Whether such a run can share its trainer with others."""

    def scorer(self, model: Model) -> Scorer: ...

    def uncompiled(self) -> AbstractContextManager[None]:
        """Turn compilation off, for work that takes less time than compiling it would."""

    def coefficients(self, estimator: Estimator, log_w: Array, x: Array | None) -> Array:
        """A user's a, p and s [3, r, n, M, K], for log weights [r, n, M, K].

        One that learns needs its `learner`, and the points x [r, n, features].
        """

    def with_learner(self, estimator: Estimator, features: int, shared: bool = False) -> Estimator:
        """The estimator with new parameters, if it learns and has none yet.

        They are a copy of a caller's instance, or with `shared` the instance itself.
        """

    def need(self, estimator: Estimator, M: int, K: int) -> Need:
        """The memory that a user's coefficients take for one point."""

    def inspector(self, model: Any, data: Data) -> Inspector: ...

    def take_process(self) -> None:
        """Change the settings of the process for good, as a job may and a Python call may not."""

    def live_batch(self, x: Any) -> Any:
        """A caller's batch as tensors. Those on the device, in the model's dtype, are its own."""

    def live_state(self, model: Any, x: Any) -> dict[str, Tensor]:
        """A caller's own parameters and buffers, by `stored_name`. With x, the model runs first."""

    def trains(self, live: Tensor) -> bool: ...

    def assign(self, live: Tensor, value: Array) -> None:
        """Change one of `live_state` in place."""

    def before_constructing(self) -> None:
        """Set the framework's global state that a user's constructor reads."""

    def preserved(self, model: Any) -> AbstractContextManager[None]:
        """Leave a caller's model, the global random state and all settings as they were."""
