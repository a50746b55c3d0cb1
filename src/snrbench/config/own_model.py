"""The config's section for a model of the user's."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, JsonValue

from snrbench.config.data import DataSet
from snrbench.config.fields import Placed, Text, canonical_keys
from snrbench.config.model_section import ModelSection
from snrbench.config.own import Code
from snrbench.config.paths import Folders
from snrbench.core.errors import UserError
from snrbench.core.models import Own, Vae
from snrbench.data.sources import OWN
from snrbench.plugins.code import Named, split_name


def _class_name(text: str) -> str:
    named = split_name(text)
    if named is None or named.options:
        raise UserError(f"{text!r} must name a file or module and a class, as in 'mine.py:MyModel'")
    return str(named)


ClassName = Annotated[str, AfterValidator(_class_name)]


def _by_key(args: dict[str, JsonValue]) -> dict[str, JsonValue]:
    return dict(sorted(args.items()))


class OwnModel(Placed, ModelSection):
    places: ClassVar = ("weights",)
    record = Own
    name: ClassName
    tfp: ClassName | None = None  # the same model, for the other backend
    args: Annotated[dict[str, JsonValue], AfterValidator(_by_key)] = {}  # noqa: RUF012
    weights: Text | None = None
    weights_fingerprint: Text | None = None
    code: tuple[Code, ...] = ()  # of `name`, and of `tfp`

    @classmethod
    def sort_keys(cls, given: dict[Any, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The section's own keys, and the others, which go to the constructor."""
        own = {k: v for k, v in given.items() if str(k).lower() in cls.model_fields}
        others = {str(k): v for k, v in given.items() if k not in own}
        return canonical_keys(own, cls.model_fields), others

    @property
    def names(self) -> list[Named]:
        return [Named(*name.rsplit(":", 1)) for name in (self.name, self.tfp) if name]

    @property
    def backends(self) -> list[str]:
        return [code.backend for code in self.code]

    def outline(self, features: int) -> Vae:
        return Vae(features, 50, (200, 200))  # planning runs no user's code, so it assumes Burda's

    def check_size(self, features: int) -> None:
        """The job that first loads the model does that."""

    def binary(self, data: DataSet) -> bool:
        return data.name != OWN if data.binarize is None else data.binarize

    def located(self, folders: Folders) -> Self:
        code = tuple(Code.of(named, folders) for named in self.names)
        if self.tfp and [one.backend for one in code] != ["torch", "tfp"]:
            raise UserError("with the key tfp, name is the PyTorch model, and tfp the TFP one")
        weights = digest = None
        if self.weights:
            weights = folders.resolve(self.weights)
            with Path(weights).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        update = {"code": code, "weights": weights, "weights_fingerprint": digest}
        return self.model_copy(update=update)
