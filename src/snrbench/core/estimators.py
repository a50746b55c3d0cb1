"""An estimator with its options: reading its name, and asking what its record says."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from snrbench.core.errors import UserError, folded, unknown
from snrbench.core.estimator_records import ALIASES, BUILT_IN, EVERY_SAMPLE, RECORDS, Record

_SPELLINGS = {folded(name): name for name in BUILT_IN} | ALIASES
_GREEK = str.maketrans({"α": "alpha", "β": "beta", "γ": "gamma", "τ": "tau"})


def known_name(typed: str) -> str | None:
    """The built-in name that `typed` spells, such as vr_iwae for VR-IWAE."""
    return _SPELLINGS.get(folded(typed))


def format_number(value: float) -> str:
    """The shortest spelling that reads back as the same number."""
    return repr(value + 0.0).removesuffix(".0")


@dataclass(frozen=True)
class OwnFunction:
    """The code of a user's estimator."""

    function: Callable[..., Any] | None  # None until it is loaded, and on the other backend
    backend: str = "torch"
    surrogate: bool = False
    twin: "Estimator | None" = None  # as the user declared it
    derived: bool = False  # this stands for the function's twin, found by autodiff

    @property
    def learns(self) -> bool:
        """Whether it is a class with parameters and a loss for them, or an instance of one."""
        return callable(getattr(self.function, "loss", None))


@dataclass(frozen=True)
class Estimator:
    name: str
    given: tuple[tuple[str, float], ...] = ()  # the options that were typed
    own: OwnFunction | None = None
    kl_weight: Any = 1  # β in log w = log p(x|z) + β·(log p(z) − log q). TFP's may be a tensor
    # If it `learns`, a backend's live copy of its parameters. `Backend.with_learner` adds that.
    learner: Any = field(default=None, compare=False)

    @classmethod
    def parse(cls, text: str) -> "Estimator":
        """Read `name`, `name:option=value`, or `name:value` where there is one option."""
        text = re.sub(r"\((.*)\)\s*$", r":\1", text.lower().translate(_GREEK))  # ciwae(β=0.5)
        typed, _, rest = (part.strip() for part in text.partition(":"))
        name = known_name(typed)
        if name is None:
            raise unknown("estimator", typed, [*BUILT_IN, *ALIASES])
        return cls(name, parse_options(rest, lambda item: _parse_option(name, item)))

    @property
    def label(self) -> str:
        """Its name in datasets. It goes into the jobs' digests, so its form must never change."""
        options = ",".join(f"{option}={format_number(value)}" for option, value in self.given)
        return f"{self.name}:{options}" if options else self.name

    @property
    def key(self) -> str:
        """Two estimators are the same if their keys are: `ciwae` is `ciwae:beta=0.5`."""
        return replace(self, given=tuple(sorted(self.options.items()))).label

    @property
    def options(self) -> dict[str, float]:
        return ({} if self.own else RECORDS[self.name].options) | dict(self.given)

    @cached_property
    def record(self) -> Record:
        """The facts at these options. A user's estimator has the defaults."""
        if self.own:
            return Record(self.name)
        record = RECORDS[self.name]
        return replace(record, **record.at.get(next(iter(self.options.values()), math.nan), {}))

    @property
    def surrogate(self) -> bool:
        """Whether it is an objective to differentiate, and not coefficients."""
        return self.own.surrogate if self.own else bool(self.record.draws)

    @property
    def learns(self) -> bool:
        """Whether it has parameters of its own. A user's shows that only once it is loaded."""
        return self.own.learns if self.own else self.record.learns

    @property
    def twin(self) -> "Estimator":
        """An estimator with the same mean for φ and no score term, which is usually far quieter.

        It needs a q that can be reparameterised. The twin of a user's must still pass a test.
        """
        if self.own:
            if self.own.twin or self.own.surrogate or self.own.learns:
                return self.own.twin or self
            return replace(self, own=replace(self.own, derived=True))
        if (name := self.record.twin) is None:
            return self
        options = RECORDS[name].options.items()
        given = tuple((k, self.options.get(k, default)) for k, default in options)
        return Estimator(name, given, kl_weight=self.kl_weight)

    @property
    def follows_L_K(self) -> bool:
        """Whether it means to, in both roles. A user's estimator is taken to."""
        named = self.name in ("stl", "ovis")
        return bool(self.own or named or (self.record.unbiased and not self.record.pools_groups))

    def is_biased(self, K: int) -> bool:
        """As far as is known. stl is dreg at K = 1."""
        return self.record.biased and (self.name, K) != ("stl", 1)

    def least_finite(self, K: int) -> int:
        """How many of a group's log weights must be above −∞."""
        least = self.record.least_finite
        return K if least == EVERY_SAMPLE else least

    def exponents(self, role: str, axis: str) -> tuple[float, float]:
        """The powers of `axis` (M or K) that |mean| and sd follow for `role`. NaN if unknown."""
        if self.own:
            return math.nan, math.nan
        if axis == "M" or role == "theta":
            return 0, -0.5
        # A shared parameter has θ's signal, and the larger of the two noises.
        signal, noise = self.record.law
        return (signal, noise) if role == "phi" else (0, max(noise, -0.5))

    def theta_samples(self, M: int, K: int) -> int:
        """How many samples share the log in θ's bound. More make it tighter."""
        return M * K if self.record.pools_groups else 1 if self.record.theta_on_elbo else K

    def gradient_key(self, M: int, K: int) -> tuple[str, int, int]:
        """Equal for two choices of estimator, M and K that are one gradient."""
        if self.record.draws:
            return self.key, M * K, 1
        return (IWAE.key, M * K, 1) if self.record.ungrouped else (self.key, M, K)


# Each built-in estimator, with any option away from ½, at which a swap of β and 1 − β goes unseen.
PROBED = tuple(
    name + "".join(f":{key}={int(record.span[0]) + 0.3}" for key in record.options)
    for name, record in BUILT_IN.items()
)
IWAE = Estimator("iwae")  # the paper's subject, and so the default


def is_weighted(kl_weight: Any) -> bool:
    return not isinstance(kl_weight, int | float) or kl_weight != 1


def unbiased_estimator(discrete: bool, K: int, kl_weight: float = 1) -> Estimator:
    """The estimator of ∇L_K against which every bias is measured."""
    name = ("ovis" if K > 1 else "reinforce") if discrete else IWAE.name
    return Estimator(name, kl_weight=kl_weight)


def labelled(label: str) -> Estimator:
    """The estimator that has this label in a dataset or a checked config. No code is loaded."""
    if label.partition(":")[0] in BUILT_IN:
        with suppress(UserError):  # in an older dataset, a user's estimator may have the name
            return Estimator.parse(label)
    return Estimator(label, own=OwnFunction(None))


def table_order(label: str) -> tuple[int, str]:
    """Sorts labels in the order of the records, with the user's estimators last."""
    return [*BUILT_IN, name := label.partition(":")[0]].index(name), label


def parse_options(
    text: str, parse: Callable[[str], tuple[str, float]]
) -> tuple[tuple[str, float], ...]:
    given: dict[str, float] = {}
    # A comma before a digit is a decimal comma, which `parse` refuses, not a separator.
    for item in re.split(r",(?!\d)", text) if text else []:
        option, value = parse(item)
        if option in given:
            raise UserError(f"{text!r} gives {option} twice. Keep one")
        given[option] = value
    return tuple(sorted(given.items()))


def _parse_option(name: str, item: str) -> tuple[str, float]:
    options, (least, most) = BUILT_IN[name].options, BUILT_IN[name].span
    if not options:
        raise UserError(f"{name} takes no options. Write it as {name!r}")
    option, _, text = (part.strip() for part in item.rpartition("="))
    option = option or next(iter(options))
    if option not in options:
        raise unknown(f"option of {name}", option, options)
    problem = UserError(
        f"{option} must be a number from {least:g} to {most:g}, as in "
        f"'{name}:{option}={max(least, 0.5):g}', not {text!r}"
    )
    try:
        value = float(text)
    except ValueError:
        raise problem from None
    if not least <= value <= most:
        raise problem
    return option, value
