"""The config's data section."""

import io
import math
import re
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

import yaml
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from snrbench.core.errors import UserError, folded, unknown
from snrbench.data import Data
from snrbench.data.dialect import SEPARATORS, Dialect
from snrbench.data.published import PUBLISHED
from snrbench.data.sources import DIGITS, IMAGES, NONE, OWN, Source
from snrbench.pipeline.config.fields import (
    Distinct,
    Listed,
    Positive,
    Section,
    Text,
    Undigested,
    Whole,
    lower,
)
from snrbench.pipeline.config.paths import Folders
from snrbench.plugins.code import Named, split_name
from snrbench.plugins.data import call_for_data

NAMES = (*IMAGES, OWN, NONE)
# The keys that each kind of source takes, besides validation, binarize and fingerprint.
_OF_FUNCTION = {"path", "test", "divide_by", "missing"}
_KEYS = {
    DIGITS: {"fields"},
    **dict.fromkeys(PUBLISHED, frozenset({"path", "mirrors", "fields"})),
    OWN: {*_OF_FUNCTION, "test_path", "drop", "keep", "fields", *Dialect._fields},
    NONE: set(),
}


def _function(text: str) -> Named | None:
    return split_name(text) if re.search(r"\.py\b|^[\w.]+ *: *\w+$", text, re.IGNORECASE) else None


def _name(typed: str) -> str:
    if named := _function(typed):
        return str(named)
    spellings = {folded(name): name for name in NAMES} | {"binarizedmnist": "mnist-fixed"}
    name = spellings.get(folded(typed))
    if name is None:
        raise unknown("data set", typed, NAMES)
    return name


def _mirror(address: str) -> str:
    if not address.startswith(("http://", "https://")):
        raise UserError(f"{address!r} must start with http:// or https://. For a folder, use path")
    return address


_MARKS = SEPARATORS | {"\\t": "\t", "pipe": "|", "point": ".", "dot": ".", "apostrophe": "'"}


def _mark(allowed: str) -> AfterValidator:
    """One of the `allowed` characters, or its name."""

    def mark(typed: str) -> str:
        if (found := _MARKS.get(lower(typed), typed)) not in set(allowed):
            listed = ", ".join({"\t": "tab", " ": "space"}.get(one, f'"{one}"') for one in allowed)
            raise UserError(f"must be one of {listed}, not {typed!r:.60}")
        return found

    return AfterValidator(mark)


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise UserError(f"{name!r:.60} is no encoding. Give one such as utf-8 or cp1252") from None
    return name


Columns = Annotated[
    Listed[Text], AfterValidator(lambda names: tuple(sorted({name.lower() for name in names})))
]


def _either(plain: Any, container: Any, kinds: type | tuple[type, ...]) -> Any:
    """One type or the other. A plain union would give errors that list both."""
    return Annotated[
        Annotated[plain, Tag("")] | Annotated[container, Tag(" ")],
        Discriminator(lambda value: " " if isinstance(value, kinds) else ""),
    ]


if TYPE_CHECKING:
    Picked: TypeAlias = str | tuple[str, ...]
    Divisors: TypeAlias = float | dict[str, float]
    Pixels: TypeAlias = bool | tuple[str, ...]
else:
    Picked = _either(Text, Annotated[tuple[Text, ...], Field(min_length=1)], (list, tuple))
    Divisors = _either(Positive, dict[Text, Positive], dict)
    Pixels = _either(bool, tuple[Text, ...], (list, tuple))


def data_shorthand(text: str) -> dict[str, str]:
    """The section that `data: mnist` or `data: points.csv` stands for."""
    return {"path" if re.search(r"[./]", text) and not _function(text) else "name": text}


class DataSet(Section, Undigested):
    # The fingerprint stands for where the files are, and for how they are written.
    undigested = ("path", "test_path", "mirrors", *Dialect._fields)
    name: Annotated[str, AfterValidator(_name)] = DIGITS
    path: Text | None = None
    validation: Whole = 0
    test: Whole | None = None
    test_path: Text | None = None
    divide_by: Divisors | None = None
    drop: Columns | None = None
    keep: Columns | None = None
    mirrors: Distinct[Annotated[str, AfterValidator(_mirror)]] | None = None
    binarize: Pixels | None = None
    fingerprint: Text | None = None
    fields: Annotated[dict[Text, Picked], Field(min_length=1)] | None = None
    header: bool | None = None
    missing: Annotated[Literal["keep", "refuse"], BeforeValidator(lower)] | None = None
    separator: Annotated[Text, _mark(",;|:\t ")] | None = None
    decimal: Annotated[Text, _mark(".,")] | None = None
    thousands: Annotated[Text, _mark(".,' ")] | None = None
    encoding: Annotated[Text, AfterValidator(_encoding)] | None = None
    comments: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = data_shorthand(given)
        if isinstance(given, dict):
            keys = {folded(key) for key, value in given.items() if value is not None}
            if "path" in keys and "name" not in keys:
                return given | {"name": OWN}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.name == OWN and not self.path:
            raise UserError("needs the file's path, as in {path: points.csv}")
        for key in sorted(set().union(*_KEYS.values()) - _KEYS.get(self.name, _OF_FUNCTION)):
            if getattr(self, key) is not None:
                raise UserError(f"{key} doesn't apply to {self.name}. Remove it")
        if self.name == NONE and (self.validation or self.binarize):
            raise UserError("there are no points to hold out or binarize. Keep only the name")
        if self.test is not None and self.test_path:
            raise UserError("test and test_path both give the test set. Keep one")
        if self.fields and (self.drop or self.keep):
            raise UserError("fields names the columns to read. Remove drop and keep")
        if self.thousands and self.thousands == self.decimal:
            raise UserError("decimal and thousands are the same mark. Change one")
        return self

    @property
    def is_images(self) -> bool:
        return self.name in IMAGES

    def located(self, folders: Folders) -> Self:
        """With the paths of the files that it names."""
        named = _function(self.name)
        path = self.path or (named.module if named and named.is_file else None)
        paths = {"path": path, "test_path": self.test_path}
        return self.model_copy(update={k: folders.resolve(v) for k, v in paths.items() if v})

    def source(self, binary: bool) -> Source:
        named = _function(self.name)
        return Source(
            binary=self.binarize if isinstance(self.binarize, tuple) else binary,
            function=partial(call_for_data, named, self.path) if named else None,
            dialect=Dialect(**self.model_dump(include={*Dialect._fields})),
            **self.model_dump(exclude={"validation", "binarize", "fingerprint", *Dialect._fields}),
        )

    def load(self, binary: bool) -> Data:
        return self.marked(self.source(binary).load(self.validation, self.fingerprint))

    def marked(self, data: Data) -> Data:
        """Its `data`, noting whether they are binarized without its asking."""
        if not (self.is_images and data.binarize and self.binarize is None):
            return data
        # A trial fills in `validation` itself.
        keys = self.model_dump(
            mode="json", exclude={"fingerprint", "validation"}, exclude_none=True
        )
        style: Any = {"default_flow_style": True, "sort_keys": False, "width": math.inf}
        return replace(data, presumed=yaml.safe_dump(keys | {"binarize": False}, **style).strip())
