"""The kinds of value in a config, as people type them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_serializer,
    model_validator,
)

from snrbench.core import limits
from snrbench.core.errors import UserError, folded, unknown
from snrbench.plugins.estimators import parse_estimator

T = TypeVar("T")


def canonical_keys(given: dict[Any, Any], keys: Iterable[str]) -> dict[str, Any]:
    """`given` under the spellings in `keys`, whatever the letter case or word separator.

    A key without a value is left out, and so takes its default.
    """
    spellings = {folded(key): key for key in keys}
    result: dict[str, Any] = {}
    for typed, value in given.items():
        key = spellings.get(folded(typed))
        if key is None:
            raise unknown("key", str(typed), spellings.values())
        if key in result:
            raise UserError(f"{key} is given twice. Keep one")
        result[key] = value
    return {key: value for key, value in result.items() if value is not None}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keys(cls, given: Any) -> Any:
        return canonical_keys(given, cls.model_fields) if isinstance(given, dict) else given


# The context in which a section is serialised for a digest. Paths are `undigested`, so a file
# counts by its content alone, and moving it keeps a run's checkpoints.
IDENTITY = "identity"


class Undigested(BaseModel):
    undigested: ClassVar[tuple[str, ...]]  # the keys that a digest leaves out

    @model_serializer(mode="wrap")
    def _serialise(self, handler: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        hidden = self.undigested if info.context == IDENTITY else ()
        return {key: value for key, value in handler(self).items() if key not in hidden}


class Dotted(float):
    """A number written like 10.000, which much of the world reads as ten thousand."""


_SCALED = re.compile(r"(.+?)\s*(?:(/|\^|\*\*)\s*(.+)|([k%]))", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*")  # thousands


def plain_number(text: str) -> Any:
    """Text such as 1e-3, which YAML leaves as it is, as a number. Other text stays text."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def number(value: Any) -> Any:
    """A number, which may be typed as 2/3, 10^4, 10k or 5%."""
    if isinstance(value, bool):
        raise UserError(f"must be a number, not {str(value).lower()}")
    if not isinstance(value, str):
        return value
    text = value.strip().replace("−", "-")
    if re.fullmatch(r"-?\d+,\d[\d.,e-]*", text):
        raise UserError(
            f"the comma in {text!r:.60} may mean several things. Write a decimal as 0.5, "
            "a thousand as 1000, and a list as [1, 10]"
        )
    if len(text) < 40 and (match := _SCALED.fullmatch(text)):
        left, sign, right, unit = match.groups()
        with suppress(ValueError, ArithmeticError):
            if unit:
                return float(f"{left}e-2" if unit == "%" else f"{left}e3")
            if sign == "/":
                return float(left) / float(right)
            return math.pow(float(left), float(right))
    found = plain_number(text)
    return value if isinstance(found, str) else found


def whole(value: Any) -> Any:
    """A whole number, which may also be typed as 10,000."""
    if isinstance(value, Dotted):
        raise UserError(f"the point in {value:.3f} may mark thousands. Write the number without it")
    if isinstance(value, str) and _GROUPED.fullmatch(value.strip()):
        value = re.sub(r"\D", "", value)
    value = number(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def listed(value: Any) -> Any:
    """A single value stands for a list of one, and `1, 10, 100` for a list of three."""
    if not isinstance(value, str) or ".py" in value.lower():
        return value if isinstance(value, list | tuple) else [value]
    text = value.strip()
    if grouped := _GROUPED.fullmatch(text):
        if f"{grouped[1]}0" not in text:
            raise UserError(
                f"{text!r} may be one number or several. Put it in brackets, as in [1, 100]"
            )
        return [text]
    # One comma between digits may mark decimals, which the value's own check refuses.
    several = re.fullmatch(r"\d+(,[1-9]\d*){2,}", text)
    return re.split(r"\s*,\s*" if several else r"\s*(?:;|(?<!\d),|,(?!\d))\s*", text.rstrip(",;"))


def _estimator(value: Any) -> Any:
    """With a space after the colon, YAML reads `ciwae: beta=0.5` as a section."""
    if not isinstance(value, dict) or not value:
        return value
    options = dict(value)
    name = options.pop("name", None)
    if name is None and len(value) == 1:
        ((name, options),) = value.items()
    if isinstance(options, dict):
        return f"{name}:" + ",".join(f"{k}={v}" for k, v in options.items()) if name else value
    return f"{name}:{'' if options is None else options}"


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        raise UserError(f"must be one name or path, not {value!r:.60}")
    return str(value)


def _one_of(kind: str, **choices: tuple[str, ...]) -> BeforeValidator:
    """Accepts one of `choices`, each of which lists its other spellings."""
    spellings = {typed: name for name, others in choices.items() for typed in (name, *others)}

    def choose(value: Any) -> str:
        if folded(value) not in spellings:
            raise unknown(kind, str(value), choices)
        return spellings[folded(value)]

    return BeforeValidator(choose)


def _distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise UserError("is empty. Give at least one value, or leave the key out")
    return tuple(dict.fromkeys(values))


Text = Annotated[str, BeforeValidator(_text)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(whole)]
Seed = Annotated[Whole, Field(le=limits.SEED)]
Real = Annotated[float, BeforeValidator(number)]
Positive = Annotated[Real, Field(gt=0)]
Weight = Annotated[Real, Field(ge=0)]
Replicates = Annotated[int, Field(ge=2, le=limits.REPLICATES), BeforeValidator(whole)]


def _auto(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    return "auto" if lower(value) == "auto" else handler(value)


# A union of the two would give errors that list both alternatives.
ReplicatesOrAuto = Annotated[Replicates, WrapValidator(_auto), PlainSerializer(lambda value: value)]

EstimatorLabel = Annotated[
    str, BeforeValidator(_estimator), AfterValidator(lambda text: parse_estimator(text).label)
]
BackendName = Annotated[
    Literal["torch", "tfp"],
    _one_of("backend", torch=("pytorch",), tfp=("tf", "tensorflow", "tensorflowprobability")),
]
Device = Annotated[
    Literal["auto", "cpu", "cuda"], _one_of("device", auto=(), cpu=(), cuda=("gpu",))
]
Dtype = Annotated[
    Literal["float32", "float64"],
    _one_of("dtype", float32=("fp32", "f32", "single"), float64=("fp64", "f64", "double")),
]
Schedule = Annotated[
    Literal["constant", "burda", "cosine"], _one_of("schedule", constant=(), burda=(), cosine=())
]
# What changes nothing is stored as None, so that typing it trains nothing again.
_OR_NONE = AfterValidator(lambda value: value or None)
Switch = Annotated[bool | None, _OR_NONE]
Decay = Annotated[Weight | None, _OR_NONE]
GridName = Annotated[Literal["full", "axes"], _one_of("grid", full=(), axes=())]
Likelihood = Annotated[
    Literal["bernoulli", "gaussian"], _one_of("likelihood", bernoulli=(), gaussian=("normal",))
]

Listed = Annotated[tuple[T, ...], BeforeValidator(listed)]
Distinct = Annotated[Listed[T], AfterValidator(_distinct)]
Sorted = Annotated[Distinct[T], AfterValidator(lambda values: tuple(sorted(values)))]
Backends = Annotated[Sorted[BackendName], AfterValidator(lambda names: names[::-1])]  # torch first
