"""Where the user's own code is, as a checked config records it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from snrbench.core.errors import UserError, unknown
from snrbench.core.estimator_records import ALIASES, BUILT_IN
from snrbench.pipeline.config.fields import BackendName, Section, Text, Undigested
from snrbench.pipeline.config.paths import Folders
from snrbench.plugins.code import Found, Named, locate_code
from snrbench.plugins.estimators import own_name


class Code(Section, Undigested):
    """A `Found`, as a section. The loader fills it in from the files."""

    undigested = ("path",)
    path: Text | None = None
    fingerprint: Text
    backend: BackendName

    @classmethod
    def of(cls, named: Named, folders: Folders) -> Self:
        return cls(**locate_code(named, folders.resolve)._asdict())

    @property
    def found(self) -> Found:
        return Found(self.path, self.fingerprint, self.backend)


def estimator_code(labels: Sequence[str], folders: Folders) -> dict[str, Code]:
    """The code of the user's estimators among `labels`, by their names without options."""
    code = {}
    for named in filter(None, map(own_name, labels)):
        try:
            code[str(named)] = Code.of(named, folders)
        except UserError as error:
            misspelt = str(unknown("estimator", named.module, [*BUILT_IN, *ALIASES]))
            raise (
                UserError(misspelt) if "Did you" in misspelt and not named.is_file else error
            ) from None
    return code


def code_of(labels: Iterable[str], code: Mapping[str, Code] | None) -> dict[str, Code] | None:
    """The entries of `code` that those labels use."""
    names = map(str, filter(None, map(own_name, labels)))
    return {name: (code or {})[name] for name in sorted(names)} or None
