"""The estimators' names, options and predicted exponents. Each backend has its own formulas."""

import re
from dataclasses import dataclass

from snrbench.errors import UserError, unknown

# Each estimator's options and their defaults. Every option lies in [0, 1].
OPTIONS: dict[str, dict[str, float]] = {
    "vae": {},
    "iwae": {},
    "ciwae": {"beta": 0.5},
    "piwae": {},
    "dreg": {},
    "stl": {},
}
_ALIASES = {"miwae": "iwae"}


def format_number(value: float) -> str:
    """The shortest spelling that reads back as the same number."""
    return repr(value + 0.0).removesuffix(".0")


@dataclass(frozen=True)
class Estimator:
    name: str
    given: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Estimator":
        """Read `name`, `name:option=value`, or `name:value` where there is one option."""
        name, _, rest = (part.strip() for part in text.lower().partition(":"))
        name = _ALIASES.get(name, name)
        if name not in OPTIONS:
            raise unknown("estimator", name, [*OPTIONS, *_ALIASES])
        given: dict[str, float] = {}
        # A comma before a digit is a decimal comma, which is refused below, not a separator.
        for item in re.split(r",(?!\d)", rest) if rest else []:
            option, value = _parse_option(name, item)
            if option in given:
                raise UserError(f"{text!r} gives {option} twice. Keep one")
            given[option] = value
        return cls(name, tuple(sorted(given.items())))

    @property
    def label(self) -> str:
        options = ",".join(f"{option}={format_number(value)}" for option, value in self.given)
        return f"{self.name}:{options}" if options else self.name

    @property
    def options(self) -> dict[str, float]:
        return OPTIONS[self.name] | dict(self.given)

    def exponent(self, role: str, axis: str) -> float:
        """The power of `axis` (M or K) that the SNR of `role` follows as that axis grows."""
        starved = self.name in ("iwae", "piwae") or self.options.get("beta") == 0
        return -0.5 if starved and (role, axis) == ("phi", "K") else 0.5


def _parse_option(name: str, item: str) -> tuple[str, float]:
    if not OPTIONS[name]:
        raise UserError(f"{name} takes no options. Write it as {name!r}")
    option, _, text = (part.strip() for part in item.rpartition("="))
    option = option or next(iter(OPTIONS[name]))
    if option not in OPTIONS[name]:
        raise unknown(f"option of {name}", option, OPTIONS[name])
    problem = UserError(
        f"{option} must be a number from 0 to 1, as in '{name}:{option}=0.5', not {text!r}"
    )
    try:
        value = float(text)
    except ValueError:
        raise problem from None
    if not 0 <= value <= 1:
        raise problem
    return option, value
