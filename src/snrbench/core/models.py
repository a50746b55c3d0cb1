"""The model families. Each is one class, which holds its facts and describes its parameters.

The densities are not here: each backend has its own, in models/built_in.py.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.streams import stream

Array: TypeAlias = NDArray[Any]
Parameters: TypeAlias = dict[str, Array]
Shapes: TypeAlias = dict[str, tuple[int, ...]]

ROLES = ("theta", "phi")
SHARED = "shared"  # the role of a parameter that both densities reach. It gets both gradients
DISCRETE = "which discrete latents don't allow"  # it follows "it differentiates through z,"


BINARY, ONE_HOT, INDEX, SMOOTH = "binary", "one-hot", "index", "smooth"


class Kind(NamedTuple):
    """What one latent is. A name of "" is any other that has no path, such as a mixture."""

    name: str
    units: int  # the normals that it takes. A discrete one takes one for each choice
    classes: int = 0  # of each choice, if it is discrete


class Traits(NamedTuple):
    """What running a model shows of it. A built-in model has the defaults."""

    random_q: bool = False  # q draws random numbers besides its samples, as dropout does
    random_p: bool = False
    batch_q: bool = False  # a row's q depends on the other rows, as under batch normalisation
    batch_p: bool = False
    coupled: bool = False  # a row's weights depend on the other rows' samples
    no_prior: bool = False  # it gives log p(x, z) alone, and so has no KL
    bare: bool = False  # it gives a density as a number, which nothing shows to be normalised
    kl_weight: float = 1  # one that a Pyro program applies itself, by `poutine.scale`
    own_draws: bool = False  # q draws some latent itself, and not from our noise
    no_path: str = ""  # why a gradient can't pass through z, as in `DISCRETE`
    hard_only: str = ""  # why the model can't be given a z between two discrete values
    kinds: tuple[Kind, ...] = ()
    no_score: str = ""  # why log q can't be differentiated at a fixed z
    moving_support: bool = False  # φ moves an edge of q's support
    form: tuple[str, ...] = ()  # each latent's kind of distribution, with its transforms
    hooked: bool = False  # a parameter has a hook on its gradient
    only_elbo: str = ""  # why a weight is noisy, and so right only in the ELBO
    least_points: int = 1  # it computes this many points, however few it is asked for
    whole_point: bool = False  # a point's samples can't be cut into pieces
    has_zeros: bool = False  # log p was −∞ at a sample that it was tried on

    @property
    def random(self) -> bool:
        return self.random_q or self.random_p

    @property
    def whole_batch(self) -> bool:
        return self.batch_q or self.batch_p


class Model:
    """What every layer may ask of a model, built-in or the user's."""

    family: ClassVar[str]  # its key in each layer's table
    synthetic: ClassVar[bool] = False  # it draws its own points, and its log p(x) is exact
    users_code: ClassVar[bool] = False
    full_support: ClassVar[bool] = True  # log p(x, z) is finite at every z
    least_block_bytes: ClassVar[int] = 0
    discrete: bool = False  # a gradient can't pass through some latent
    traits: Traits = Traits()
    buffers: tuple[str, ...] = ()  # state that changes as it trains. It travels with the parameters
    notes: tuple[str, ...] = ()  # what a reader of its results must know
    points: Array | None = None  # if it holds its own data, the rows that stand for them
    adapter: Any = None  # how a backend runs a user's model. It makes its own for a built-in one

    if TYPE_CHECKING:  # a family may give each as a field or as a property

        @property
        def shapes(self) -> Shapes: ...
        @property
        def features(self) -> int: ...
        @property
        def noise_units(self) -> int: ...  # the standard normals that one sample takes
        @property
        def units(self) -> int: ...  # the activations that one sample holds

    def role(self, parameter: str) -> str:
        raise NotImplementedError

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """Of each latent, in q's order."""
        return self.traits.kinds or (Kind(SMOOTH, self.noise_units),)

    @property
    def states(self) -> float:
        """How many values the discrete latents can take together."""
        return math.prod(float(one.classes or 1) ** min(one.units, 64) for one in self.kinds)

    def moved_by(self, role: str) -> list[str]:
        """The parameters that get θ's formula, or φ's."""
        return [name for name in self.shapes if self.role(name) in (role, SHARED)]

    @property
    def scored(self) -> "Model":
        """The model in evaluation mode."""
        return self

    @property
    def stackable(self) -> bool:
        """Whether several runs can take a step together. Dropout and buffers are each run's own."""
        traits = self.traits
        return not (traits.random or traits.whole_batch or traits.hooked or self.buffers)

    def unchanging(self) -> Parameters:
        """Its frozen parameters and fixed buffers, which another instance may have drawn anew."""
        return {}

    def require(self, parameters: Parameters) -> None:
        if missing := [name for name in self.shapes if name not in parameters]:
            raise UserError(
                f"the stored values of the model lack {', '.join(missing)}, which an older "
                "snrbench didn't find or train. Move the experiment's results away, and run again"
            )

    def require_batch(self, points: int) -> None:
        if points == 1 and self.traits.whole_batch:
            raise UserError(
                "a batch would have one point, and the model's batch statistics need more. Change "
                "batch_size, so that an epoch's last batch has two or more too"
            )

    def initial(self, train: Array, seed: int) -> Parameters:
        """The starting parameters, for the training points [N, features]."""
        raise NotImplementedError

    def optimum(self, train: Array) -> Parameters:
        """The parameters that maximise every bound on those points. Empty if they aren't known."""
        return {}

    @property
    def top_units(self) -> slice | None:
        """Which latent units belong to a second stochastic layer, if that is scored apart."""
        return None

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def runs_users_code(self, estimator: Estimator) -> bool:
        """Whether a gradient runs code of the user's, of which we can assume nothing.

        Such code isn't compiled, and its twins are tested again in each cell.
        """
        return self.users_code or estimator.own is not None


@dataclass(frozen=True)
class Gaussian(Model):
    """z ~ N(mu, I), x|z ~ N(z, I), and q(z|x) = N(Ax + b, variance · I)."""

    family, synthetic = "gaussian", True
    latent: int
    variance: float = 2 / 3
    offset: float = 0.01

    @property
    def shapes(self) -> Shapes:
        return {"mu": (self.latent,), "A": (self.latent, self.latent), "b": (self.latent,)}

    @property
    def features(self) -> int:
        return self.latent

    @property
    def noise_units(self) -> int:
        return self.latent

    @property
    def units(self) -> int:
        return self.latent

    def role(self, parameter: str) -> str:
        return "theta" if parameter == "mu" else "phi"

    def optimum(self, train: Array) -> Parameters:
        mu = train.mean(0)
        return {"mu": mu, "A": np.eye(self.latent) / 2, "b": mu / 2}

    def initial(self, train: Array, seed: int) -> Parameters:
        """The optimum, with every entry moved by N(0, offset²)."""
        return _moved(self.optimum(train), self.offset, seed)


@dataclass(frozen=True)
class Gmm(Model):
    """A mixture of unit Gaussians in the plane, with q(z|x) = softmax(Ax + b)."""

    family, synthetic, discrete = "gmm", True, True
    features, noise_units = 2, 1
    components: int = 3
    separation: float = 2
    offset: float = 0.3

    @property
    def shapes(self) -> Shapes:
        return {name: value.shape for name, value in self.truth.items()}

    @property
    def units(self) -> int:
        return 4 * self.components

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind(ONE_HOT, 1, self.components),)

    @property
    def truth(self) -> Parameters:
        """The true parameters: equal shares, means `separation` apart on a circle, an exact q."""
        angles = 2 * math.pi * np.arange(self.components) / self.components
        radius = self.separation / (2 * math.sin(math.pi / self.components))
        means, even = radius * np.stack([np.cos(angles), np.sin(angles)], 1), np.zeros(len(angles))
        return {"logits": even, "means": means, "A": means, "b": even}

    def role(self, parameter: str) -> str:
        return "phi" if parameter in ("A", "b") else "theta"

    def initial(self, train: Array, seed: int) -> Parameters:
        return _moved(self.truth, self.offset, seed)


def _moved(values: Parameters, offset: float, seed: int) -> Parameters:
    return {
        name: value + offset * stream(seed, "initial", name).standard_normal(value.shape)
        for name, value in values.items()
    }


@dataclass(frozen=True)
class Vae(Model):
    """Burda et al.'s network: a tanh encoder to a diagonal Gaussian, and its mirror image.

    With `top_latent`, a second stochastic layer stands on the first: `encoder_top` gives
    q(z₂|z₁), and `decoder_top` gives p(z₁|z₂). The topmost layer's prior is N(0, I).
    """

    family = "vae"
    features: int
    latent: int
    hidden: tuple[int, ...]
    top_latent: int = 0
    top_hidden: tuple[int, ...] = ()
    likelihood: str = "bernoulli"

    @property
    def shapes(self) -> Shapes:
        """Weights are [outputs, inputs]."""
        normal = ("loc", "log_scale")
        lower = (self.features, *self.hidden, self.latent)
        upper = (self.latent, *self.top_hidden, self.top_latent)
        shapes = _network("encoder", lower, normal)
        if self.top_latent:
            shapes |= _network("encoder_top", upper, normal)
            shapes |= _network("decoder_top", upper[::-1], normal)
        if self.likelihood == "bernoulli":
            return shapes | _network("decoder", lower[::-1], ("logits",))
        shapes |= _network("decoder", lower[::-1], ("loc",))
        return shapes | {"decoder.log_scale": (self.features,)}

    @property
    def noise_units(self) -> int:
        return self.latent + self.top_latent

    @property
    def top_units(self) -> slice | None:
        return slice(self.latent, None) if self.top_latent else None

    @property
    def units(self) -> int:
        top = 2 * (sum(self.top_hidden) + self.noise_units) if self.top_latent else 0
        return self.features + sum(self.hidden) + self.latent + top

    def role(self, parameter: str) -> str:
        return "theta" if parameter.startswith("decoder") else "phi"

    def initial(self, train: Array, seed: int) -> Parameters:
        """Glorot weights, and a likelihood that fits each feature of `train` [N, features]."""
        values, mean = _glorot(self.shapes, seed), train.mean(0, dtype=np.float64)
        if self.likelihood == "bernoulli":
            return values | {"decoder.logits.bias": _logits(mean)}
        # A feature that never varies would have an infinite log scale.
        std = train.std(0, dtype=np.float64)
        log_scale = np.log(np.where(std > 0, std, std.max() or 1))
        return values | {"decoder.loc.bias": mean, "decoder.log_scale": log_scale}


@dataclass(frozen=True)
class Sbn(Model):
    """A sigmoid belief network: layers of binary units, each linear in the one above it.

    `layers` starts next to x. `encoder.i` gives layer i, and `decoder.i` the layer below it.
    """

    family, discrete = "sbn", True
    features: int
    layers: tuple[int, ...]

    @property
    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        steps = list(enumerate(zip((self.features, *self.layers), self.layers, strict=False)))
        for i, (below, above) in steps:
            shapes |= {f"encoder.{i}.weight": (above, below), f"encoder.{i}.bias": (above,)}
        shapes["prior.logits"] = self.layers[-1:]
        for i, (below, above) in reversed(steps):
            shapes |= {f"decoder.{i}.weight": (below, above), f"decoder.{i}.bias": (below,)}
        return shapes

    @property
    def noise_units(self) -> int:
        return sum(self.layers)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(Kind(BINARY, units, 2) for units in self.layers)

    @property
    def units(self) -> int:
        return self.features + 2 * sum(self.layers)

    def role(self, parameter: str) -> str:
        return "phi" if parameter.startswith("encoder") else "theta"

    def initial(self, train: Array, seed: int) -> Parameters:
        bias = _logits(train.mean(0, dtype=np.float64))
        return _glorot(self.shapes, seed) | {"decoder.0.bias": bias}


@dataclass(frozen=True)
class Categorical(Model):
    """A VAE whose latents are one-hot choices, with an even prior and tanh networks."""

    family, discrete = "categorical", True
    features: int
    latent: int
    classes: int
    hidden: tuple[int, ...]

    @property
    def shapes(self) -> Shapes:
        widths, head = (self.features, *self.hidden, self.latent * self.classes), ("logits",)
        return _network("encoder", widths, head) | _network("decoder", widths[::-1], head)

    @property
    def noise_units(self) -> int:
        return self.latent

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind(ONE_HOT, self.latent, self.classes),)

    @property
    def units(self) -> int:
        return self.features + sum(self.hidden) + 2 * self.latent * self.classes

    def role(self, parameter: str) -> str:
        return "phi" if parameter.startswith("encoder") else "theta"

    def initial(self, train: Array, seed: int) -> Parameters:
        bias = _logits(train.mean(0, dtype=np.float64))
        return _glorot(self.shapes, seed) | {"decoder.logits.bias": bias}


@dataclass(frozen=True, eq=False)
class Own(Model):
    """A user's model, as the backend that loaded it describes it."""

    family, users_code, full_support = "own", True, False
    least_block_bytes = 2**27  # autograd has a cost for each block, which larger blocks spread
    shapes: Shapes
    roles: dict[str, str]
    features: int
    noise_units: int
    units: int
    start: Callable[[int], Parameters]  # the starting parameters for a seed
    discrete: bool = False
    traits: Traits = field(default_factory=Traits)
    buffers: tuple[str, ...] = ()
    constants: Parameters = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    evaluated: "Own | None" = None
    adapter: Any = None
    points: Array | None = None

    def role(self, parameter: str) -> str:
        return self.roles[parameter]

    @property
    def scored(self) -> Model:
        return self.evaluated or self

    def unchanging(self) -> Parameters:
        return self.constants

    def initial(self, train: Array, seed: int) -> Parameters:
        return self.start(seed)


def no_path(distribution: str, discrete: bool) -> str:
    """`Traits.no_path`, for a latent whose sample has no gradient."""
    return DISCRETE if discrete else f"and the samples of q's {distribution} have no gradient"


def _glorot(shapes: Shapes, seed: int) -> Parameters:
    values: Parameters = {name: np.zeros(shape) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        if name.endswith("weight"):
            limit = math.sqrt(6 / sum(shape))
            values[name] = stream(seed, "initial", name).uniform(-limit, limit, shape)
    return values


def _logits(mean: Array) -> Array:
    mean = mean.clip(1e-3, 1 - 1e-3)  # a pixel that never varies would have an infinite logit
    return np.asarray(np.log(mean / (1 - mean)))


def _network(name: str, widths: tuple[int, ...], heads: tuple[str, ...]) -> Shapes:
    """`widths` runs from the input, through the hidden layers, to each head's output."""
    layers = {str(i): (widths[i + 1], widths[i]) for i in range(len(widths) - 2)}
    shapes: Shapes = {}
    for layer, shape in (layers | dict.fromkeys(heads, (widths[-1], widths[-2]))).items():
        shapes |= {f"{name}.{layer}.weight": shape, f"{name}.{layer}.bias": shape[:1]}
    return shapes


FAMILIES = {model.family: model for model in (Gaussian, Gmm, Vae, Sbn, Categorical, Own)}


def diverged(parameters: Parameters) -> bool:
    return not all(np.isfinite(values).all() for values in parameters.values())
