"""Finding and loading what `my_file.py:Name` or `my.module:Name` stands for.

Planning only reads the source, so it runs none of the user's code and imports no framework.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from snrbench.core.errors import UserError, unknown
from snrbench.plugins.calls import users_code
from snrbench.plugins.folders import Folder

_NAME = re.compile(r"(.+?\.py|\w+(?:\.\w+)*)\s*:\s*([^\W\d]\w*)\s*(?::(.*))?", re.IGNORECASE)
_BACKENDS = {"torch": "torch", "pyro": "torch"} | dict.fromkeys(
    ("tensorflow", "tensorflow_probability", "tf_keras"), "tfp"
)
_folders: dict[Path, Folder] = {}  # the files of one folder share its modules


class Named(NamedTuple):
    module: str
    attribute: str
    options: str = ""

    @property
    def is_file(self) -> bool:
        return self.module.lower().endswith(".py")

    def __str__(self) -> str:
        return f"{self.module}:{self.attribute}"


class Found(NamedTuple):
    """Where a user's code is, and what it was when the jobs were planned."""

    path: str | None  # of a file. An installed module is found again by its name
    fingerprint: str
    backend: str


def split_name(text: str) -> Named | None:
    """None if `text` doesn't have the form of a user's name."""
    if match := _NAME.fullmatch(text.strip()):
        module, attribute, options = (part.strip() for part in match.groups(""))
        return Named(module.removeprefix("./"), attribute, options)
    if ".py" in text.lower():
        raise UserError(f"{text!r} must name a file and what to take from it, as in 'mine.py:Name'")
    return None


def locate_code(named: Named, resolve: Callable[[str], str] = str) -> Found:
    """Find the code. Its fingerprint covers what it imports from its own folder or package too."""
    if named.is_file:
        path = resolve(named.module)
        file = Path(path)
        if not file.is_file():
            raise UserError(f"there is no file {named.module}")
        root, package = file.parent, None
    else:
        path, package = None, named.module.partition(".")[0]
        root, file = _installed(named.module, package)

    trees, waiting, digest = dict[Path, ast.Module](), [file], hashlib.sha256()
    while waiting:
        if (current := waiting.pop(0)) in trees:
            continue
        content = current.read_bytes()
        digest.update(content)
        try:
            trees[current] = ast.parse(content, current.name)
        except (SyntaxError, ValueError) as error:
            raise UserError(f"{current.name} is not valid Python: {error}") from None
        for _, dotted in _imports(trees[current], current.relative_to(root).parts[:-1]):
            if package in (None, dotted[0]):
                waiting += _files(root, dotted)
    return Found(path, digest.hexdigest()[:16], _backend(named, trees[file], trees))


def _installed(module: str, package: str) -> tuple[Path, Path]:
    """The folder that holds the package, and the module's file."""
    spec = find_spec(package)  # for a top-level name, this imports nothing
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    for root in (Path(place).parent for place in places):
        stem = root.joinpath(*module.split("."))
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                return root, file
    raise UserError(f"no module {module!r} is installed. For a file, write '{module}.py'")


def _imports(tree: ast.AST, package: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Each name that an import binds, and the dotted path that it may come from."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((a.asname or a.name.split(".")[0], a.name.split(".")) for a in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = list(package[: len(package) - node.level + 1]) if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ((a.asname or a.name, [*base, a.name]) for a in node.names)


def _files(root: Path, dotted: list[str]) -> list[Path]:
    stems = (root.joinpath(*dotted[:end]) for end in range(1, len(dotted) + 1))
    return [
        f for stem in stems for f in (stem / "__init__.py", stem.with_suffix(".py")) if f.is_file()
    ]


def _backend(named: Named, tree: ast.Module, trees: dict[Path, ast.Module]) -> str:
    """The backend whose framework the definition mentions, or else its files import."""
    imported, nodes = dict(_imports(tree)), list(ast.walk(tree))
    defined = {n.name: n for n in nodes if isinstance(n, ast.ClassDef | ast.FunctionDef)}
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    if not {named.attribute, "*"} & {*imported, *defined, *assigned}:
        offered = [n.name for n in tree.body if isinstance(n, ast.ClassDef | ast.FunctionDef)]
        raise unknown(f"name in {named.module}", named.attribute, offered)
    definition = ast.walk(defined.get(named.attribute, ast.Pass()))
    mentioned = [imported[n.id] for n in definition if isinstance(n, ast.Name) and n.id in imported]
    everywhere = [dotted for one in trees.values() for _, dotted in _imports(one)]
    for paths in (mentioned, everywhere):
        backends = {_BACKENDS[dotted[0]] for dotted in paths if dotted[0] in _BACKENDS}
        if len(backends) > 1:
            raise UserError(
                f"{named} uses both PyTorch and TensorFlow. Give each a file of its own"
            )
        if backends:
            return backends.pop()
    return "torch"


def run_afresh(names: Iterable[Named]) -> None:
    """Make `load_code` run their files again, for code that builds its networks on import."""
    _run.cache_clear()
    _folders.clear()
    for named in names:
        sys.modules.pop(named.module, None)


def load_code(named: Named, found: Found) -> Any:
    if locate_code(named, lambda _: found.path or "").fingerprint != found.fingerprint:
        raise UserError(f"{named.module} has changed since the jobs were planned. Run them again")
    with users_code(f"importing {named.module}"):
        file = Path(found.path).resolve() if found.path else None
        module = _run(file, found.fingerprint) if file else import_module(named.module)
        return getattr(module, named.attribute)


@cache
def _run(file: Path, fingerprint: str) -> ModuleType:
    if file.parent not in _folders or _folders[file.parent].edited:
        _folders[file.parent] = Folder(file.parent)
    return _folders[file.parent].run(file, f"_user_{fingerprint}")
