"""The kinds of value in a config, as people type them."""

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

from snrbench import limits
from snrbench.errors import UserError, unknown
from snrbench.plugins import rules

T = TypeVar("T")


def canonical_keys(given: dict[Any, Any], keys: Iterable[str]) -> dict[str, Any]:
    """`given` under the spellings in `keys`, whatever the letter case or word separator."""
    spellings = {key.lower(): key for key in keys}
    result: dict[str, Any] = {}
    for typed, value in given.items():
        key = spellings.get(str(typed).strip().lower().replace("-", "_"))
        if key is None:
            raise unknown("key", str(typed), spellings.values())
        if key in result:
            raise UserError(f"{key} is given twice. Keep one")
        result[key] = value
    return result


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keys(cls, given: Any) -> Any:
        return canonical_keys(given, cls.model_fields) if isinstance(given, dict) else given


# Serialised in this context, a file is its content, wherever that lies. So moving it, or
# downloading it instead, keeps a run's checkpoints.
IDENTITY = "identity"


class Placed(Section):
    places: ClassVar[tuple[str, ...]]  # the keys that only say where files are

    @model_serializer(mode="wrap")
    def _serialise(self, handler: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        hidden = self.places if info.context == IDENTITY else ()
        return {key: value for key, value in handler(self).items() if key not in hidden}


def number(value: Any) -> Any:
    if isinstance(value, bool):
        raise UserError(f"must be a number, not {str(value).lower()}")
    # YAML leaves 1e-3 as text, and Snakemake's --config does so with every nested number.
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    return value


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise UserError("is empty. Give at least one value, or leave the key out")
    return tuple(dict.fromkeys(values))


Text = Annotated[str, BeforeValidator(str)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(number)]
Seed = Annotated[Whole, Field(le=limits.SEED)]
Real = Annotated[float, BeforeValidator(number)]
Positive = Annotated[Real, Field(gt=0)]
Replicates = Annotated[int, Field(ge=2, le=limits.REPLICATES), BeforeValidator(number)]


def _auto(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    return "auto" if lower(value) == "auto" else handler(value)


# Not a union, whose errors would list every alternative.
ReplicatesOrAuto = Annotated[Replicates, WrapValidator(_auto), PlainSerializer(lambda value: value)]

EstimatorLabel = Annotated[str, AfterValidator(lambda text: rules.parse(text).label)]
BackendName = Annotated[Literal["torch", "tfp"], BeforeValidator(lower)]
Device = Annotated[Literal["auto", "cpu", "cuda"], BeforeValidator(lower)]
Dtype = Annotated[Literal["float32", "float64"], BeforeValidator(lower)]
Schedule = Annotated[Literal["constant", "burda"], BeforeValidator(lower)]

# A single value stands for a list of one.
Listed = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Distinct = Annotated[Listed[T], AfterValidator(_distinct)]
Sorted = Annotated[Distinct[T], AfterValidator(lambda values: tuple(sorted(values)))]
