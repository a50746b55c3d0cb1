"""Finding and loading what `my_file.py:Name` or `my.module:Name` stands for.

Planning only reads the source, so it runs none of the user's code and imports no framework.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from snrbench.core.errors import UserError, unknown
from snrbench.plugins.calls import is_library, users_code
from snrbench.plugins.folders import Folder

_NAME = re.compile(r"(.+?\.py|\w+(?:\.\w+)*)\s*:\s*([^\W\d]\w*)\s*(?::(.*))?", re.IGNORECASE)
_BACKENDS = {"torch": "torch", "pyro": "torch"} | dict.fromkeys(
    ("tensorflow", "tensorflow_probability", "tf_keras"), "tfp"
)
VERSION_MARK = "-"  # in a fingerprint, before the number of a version of the code's further files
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
    path = resolve(named.module) if named.is_file else None
    digest, trees = hashlib.sha256(), dict[Path, ast.Module]()
    for source in _own_sources(named, path):
        digest.update(source.content)
        trees[source.file] = source.tree
    return Found(path, digest.hexdigest()[:16], _backend(named, next(iter(trees.values())), trees))


def code_file(named: Named, path: str | None) -> Path:
    return _start(named, path)[1]


def own_files(named: Named, path: str | None) -> set[Path]:
    """Those that the fingerprint covers."""
    return {source.file.resolve() for source in _own_sources(named, path)}


def imported_files(named: Named, path: str | None) -> dict[str, Path]:
    """The other modules that its `import` statements lead to, unless they are of a release."""
    own = list(_own_sources(named, path))
    waiting, found = [name for source in own for name in source.outside], dict[str, Path]()
    waiting += [] if named.is_file else [named.module.split(".")]  # for its packages' __init__.py
    seen = {source.file for source in own}
    while waiting:
        dotted = waiting.pop()
        for root in _roots(dotted[0]):
            for file in _files(root, dotted):
                if file not in seen and not is_released(str(file)):
                    seen.add(file)
                    found.setdefault((inner := file.relative_to(root)).as_posix(), file)
                    with suppress(UserError):  # the import may never run
                        tree = _parse(file.read_bytes(), file)
                        waiting += (name for _, name in _imports(tree, inner.parts[:-1]))
    return found


def is_released(path: str) -> bool:
    """Whether a file is Python's, or one that an installer copied. An editable install isn't."""
    file = Path(path).absolute()
    return (
        is_library(path)
        or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
        or any(one.name in _installed_in(one.parent) for one in (file, *file.parents))
    )


@cache
def _installed_in(folder: Path) -> set[str]:
    """The names that an installer has put in a folder, as `pip install --target` does."""
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return {re.split("[/,]", line)[0] for text in records for line in text.splitlines()}


class _Source(NamedTuple):
    file: Path
    content: bytes
    tree: ast.Module
    outside: list[list[str]]  # its imports from beyond the folder or package


def _start(named: Named, path: str | None) -> tuple[Path, Path]:
    """The folder that the code's own imports start from, and its file."""
    if not named.is_file:
        return _installed(named.module)
    if not (file := Path(path or "")).is_file():
        raise UserError(f"there is no file {named.module}")
    return file.parent, file


def _own_sources(named: Named, path: str | None) -> Iterator[_Source]:
    """The code's file, and then those that it imports from its own folder or package."""
    root, first = _start(named, path)
    package = None if named.is_file else named.module.partition(".")[0]
    seen, waiting = set[Path](), [first]
    while waiting:
        if (file := waiting.pop(0)) in seen:
            continue
        seen.add(file)
        tree, outside = _parse(content := file.read_bytes(), file), []
        for _, dotted in _imports(tree, file.relative_to(root).parts[:-1]):
            waiting += (own := _files(root, dotted) if package in (None, dotted[0]) else [])
            outside += [] if own else [dotted]
        yield _Source(file, content, tree, outside)


def _parse(content: bytes, file: Path) -> ast.Module:
    try:
        return ast.parse(content, file.name)
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{file.name} is not valid Python: {error}") from None


def _roots(package: str) -> list[Path]:
    """The folders that hold a top-level module or package. Finding them imports nothing."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):  # such as __main__, which has no spec
        return []
    if spec and spec.submodule_search_locations:
        return [Path(place).parent for place in spec.submodule_search_locations]
    return [Path(str(spec.origin)).parent] if spec and spec.has_location else []


def _installed(module: str) -> tuple[Path, Path]:
    """The folder that holds the package, and the module's file."""
    for root in _roots(module.partition(".")[0]):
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
    fingerprint = locate_code(named, lambda _: found.path or "").fingerprint
    if fingerprint != found.fingerprint.partition(VERSION_MARK)[0]:
        raise UserError(f"{named.module} has changed since the jobs were planned. Run them again")
    with users_code(f"importing {named.module}"):
        file = Path(found.path).resolve() if found.path else None
        module = _run(file, fingerprint) if file else import_module(named.module)
        return getattr(module, named.attribute)


@cache
def _run(file: Path, fingerprint: str) -> ModuleType:
    if file.parent not in _folders or _folders[file.parent].edited:
        _folders[file.parent] = Folder(file.parent)
    return _folders[file.parent].run(file, f"_user_{fingerprint}")
