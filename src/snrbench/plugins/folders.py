"""Importing the modules that lie beside a user's file.

Python keeps one module of each name, so two folders could not each have a `helper.py`. Each folder
therefore becomes a package with a name of our own, to which its files' `import` statements lead.
"""

import builtins
import sys
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from snrbench.plugins.calls import is_library

_numbers = count()


class Folder:
    """A folder's modules, as they were when first imported. It is their finder and loader too."""

    def __init__(self, path: Path):
        self._path, self._package = str(path), f"_user_folder_{next(_numbers)}"
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._owned: dict[str, bool] = {}
        self._sources: dict[Path, bytes] = {}
        spec = ModuleSpec(self._package, None, is_package=True)
        spec.submodule_search_locations = [self._path]
        sys.modules[self._package] = module_from_spec(spec)
        sys.meta_path.insert(0, self)
        invalidate_caches()

    @property
    def edited(self) -> bool:
        return any(not f.is_file() or f.read_bytes() != old for f, old in self._sources.items())

    def run(self, file: Path, name: str) -> ModuleType:
        """Run one of the folder's files as the module `name`."""
        if self._path not in sys.path:
            sys.path.append(self._path)  # for imports by a string, as when unpickling
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        self.exec_module(module)
        return module

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self._package}.") else None
        if spec and spec.origin and spec.origin.endswith(".py"):
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Run the source itself. Python's cached bytecode would miss an edit in the same second."""
        file = Path(str(module.__file__))
        source = self._sources[file] = file.read_bytes()
        vars(module)["__builtins__"] = self._builtins
        exec(compile(source, file, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if not level and top not in self._owned:
            self._owned[top] = self._owns(top)
        if level or not self._owned[top]:
            return builtins.__import__(name, globals, locals, fromlist, level)
        found = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return found if fromlist else sys.modules[f"{self._package}.{top}"]

    def _owns(self, name: str) -> bool:
        """Whether `import name` means the folder's module. A library of that name comes first."""
        own = PathFinder.find_spec(name, [self._path])
        if own is None:
            return False
        other = sys.modules[name].__spec__ if name in sys.modules else find_spec(name)
        if other is None:
            return True
        if other.origin is None:  # folders without an __init__.py, such as google/
            return not any(map(is_library, other.submodule_search_locations or ()))
        if own.origin is None or not other.has_location or is_library(other.origin):
            return False
        # A caller that has imported this very file may have changed the module, so it is shared.
        return name not in sys.modules or Path(other.origin).resolve() != Path(own.origin).resolve()
