"""Which of the optional libraries are installed."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from snrbench.core.errors import UserError

_FRAMEWORKS = {
    "torch": ["torch"],
    "tfp": ["tensorflow", "tensorflow_probability", "tf_keras"],
}


def installed_backends() -> list[str]:
    return [name for name, modules in _FRAMEWORKS.items() if all(map(find_spec, modules))]


def require(module: str, extra: str) -> Any:
    """The module that reads a kind of file."""
    if not find_spec(package := module.partition(".")[0]):
        raise UserError(f"reading it needs {package}. Run: pip install 'snrbench[{extra}]'")
    return import_module(module)


def require_pyro() -> None:
    if not find_spec("pyro"):
        raise UserError("a Pyro model needs Pyro. Run: pip install 'snrbench[pyro]'")


def require_backend(name: str) -> None:
    if missing := [module for module in _FRAMEWORKS[name] if not find_spec(module)]:
        # This command works without PyPI: pip adds the extra to the snrbench that is installed.
        raise UserError(
            f"the {name} backend needs {missing[0]}, which is not installed. "
            f"Run: pip install 'snrbench[{name}]'"
        )
