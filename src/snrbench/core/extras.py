"""Which backends are installed, found without importing them."""

from importlib.util import find_spec

from snrbench.core.errors import UserError

_FRAMEWORKS = {
    "torch": ["torch"],
    "tfp": ["tensorflow", "tensorflow_probability", "tf_keras"],
}


def installed_backends() -> list[str]:
    return [name for name, modules in _FRAMEWORKS.items() if all(map(find_spec, modules))]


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
