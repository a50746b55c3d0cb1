"""The config's section for a model of the user's."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, JsonValue

from snrbench.core.errors import UserError
from snrbench.core.models import Own, Vae
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.fields import Text, Undigested, canonical_keys
from snrbench.pipeline.config.model_section import ModelSection
from snrbench.pipeline.config.own import Code
from snrbench.pipeline.config.paths import Folders
from snrbench.plugins.code import Named, split_name


def _class_name(text: str) -> str:
    named = split_name(text)
    if named is None or named.options:
        raise UserError(f"{text!r} must name a file or module and a class, as in 'mine.py:MyModel'")
    return str(named)


ClassName = Annotated[str, AfterValidator(_class_name)]


def _by_key(args: dict[str, JsonValue]) -> dict[str, JsonValue]:
    return dict(sorted(args.items()))


class OwnModel(ModelSection, Undigested):
    undigested = ("weights",)
    record = Own
    name: ClassName
    tfp: ClassName | None = None  # the same model, for the other backend
    args: Annotated[dict[str, JsonValue], AfterValidator(_by_key)] = {}  # noqa: RUF012
    weights: Text | None = None
    weights_fingerprint: Text | None = None
    code: tuple[Code, ...] = ()  # of `name`, and of `tfp` or `guide`
    guide: ClassName | None = None  # Pyro's. `name` is then the model's function

    @classmethod
    def sort_keys(cls, given: dict[Any, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The section's own keys, and the others, which go to the constructor."""
        own = {k: v for k, v in given.items() if str(k).lower() in cls.model_fields}
        # A constructor may have an argument called guide. Pyro's names code.
        own = {k: v for k, v in own.items() if str(k).lower() != "guide" or ":" in str(v)}
        others = {str(k): v for k, v in given.items() if k not in own}
        return canonical_keys(own, cls.model_fields), others

    @property
    def names(self) -> list[Named]:
        return [Named(*name.rsplit(":", 1)) for name in (self.name, self.tfp, self.guide) if name]

    @property
    def backends(self) -> list[str]:
        return list(dict.fromkeys(code.backend for code in self.code))

    def outline(self, features: int) -> Vae:
        return Vae(features, 50, (200, 200))  # planning runs no user's code, so it assumes Burda's

    def check_size(self, features: int) -> None:
        """The job that first loads the model does that."""

    def binary(self, data: DataSet) -> bool:
        return data.is_images if data.binarize is None else bool(data.binarize)

    def located(self, folders: Folders) -> Self:
        code = tuple(Code.of(named, folders) for named in self.names)
        if self.tfp and [one.backend for one in code] != ["torch", "tfp"]:
            raise UserError("with the key tfp, name is the PyTorch model, and tfp the TFP one")
        if self.guide and (self.tfp or self.weights or self.args):
            given = next(iter(self.args), "tfp" if self.tfp else "weights")
            raise UserError(
                f"a Pyro model and guide are called with the data alone. Remove {given}"
            )
        weights = digest = None
        if self.weights:
            weights = folders.resolve(self.weights)
            with Path(weights).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        update = {"code": code, "weights": weights, "weights_fingerprint": digest}
        return self.model_copy(update=update)
