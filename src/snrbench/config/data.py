"""The config's data section."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, model_validator

from snrbench.config.fields import Count, Distinct, Listed, Placed, Positive, Text, Whole
from snrbench.core.errors import UserError, folded, unknown
from snrbench.data import Data
from snrbench.data.published import PUBLISHED
from snrbench.data.sources import DIGITS, OWN, Source

NAMES = (DIGITS, *PUBLISHED, OWN)


def _name(typed: str) -> str:
    spellings = {folded(name): name for name in NAMES} | {"binarizedmnist": "mnist-fixed"}
    name = spellings.get(folded(typed))
    if name is None:
        raise unknown("data set", typed, NAMES)
    return name


def _mirror(address: str) -> str:
    if not address.startswith(("http://", "https://")):
        raise UserError(f"{address!r} must start with http:// or https://. For a folder, use path")
    return address


Columns = Annotated[
    Listed[Text], AfterValidator(lambda names: tuple(sorted({name.lower() for name in names})))
]


def data_shorthand(text: str) -> dict[str, str]:
    """The section that `data: mnist` or `data: points.csv` stands for."""
    return {"path" if re.search(r"[./]", text) else "name": text}


class DataSet(Placed):
    places: ClassVar = ("path", "test_path", "mirrors")
    name: Annotated[str, AfterValidator(_name)] = DIGITS
    path: Text | None = None
    validation: Whole = 0
    test: Count | None = None
    test_path: Text | None = None
    divide_by: Positive | None = None
    drop: Columns | None = None
    keep: Columns | None = None
    mirrors: Distinct[Annotated[str, AfterValidator(_mirror)]] | None = None
    binarize: bool | None = None
    fingerprint: Text | None = None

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
        allowed = {DIGITS: (), OWN: ("path", "test", "test_path", "divide_by", "drop", "keep")}
        for key in ("path", "test", "test_path", "divide_by", "drop", "keep", "mirrors"):
            given = getattr(self, key) is not None
            if given and key not in allowed.get(self.name, ("path", "mirrors")):
                raise UserError(f"{key} doesn't apply to {self.name}. Remove it")
        if self.test and self.test_path:
            raise UserError("test and test_path both give the test set. Keep one")
        return self

    def source(self, binary: bool) -> Source:
        return Source(
            binary=binary, **self.model_dump(exclude={"validation", "binarize", "fingerprint"})
        )

    def load(self, binary: bool) -> Data:
        return self.source(binary).load(self.validation, self.fingerprint)
