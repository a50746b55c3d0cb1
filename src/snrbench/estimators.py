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
        return OPTIONS.get(self.name, {}) | dict(self.given)

    @property
    def twin(self) -> "Estimator":
        """One with the same mean for φ and no score term, which is usually far quieter."""
        beta = {"vae": 1.0, "iwae": 0.0, "piwae": 0.0, "ciwae": self.options.get("beta")}
        if self.name not in beta:
            return self
        share = beta[self.name]
        return Estimator("ciwae_twin", (("beta", share),)) if share else Estimator("dreg")

    def exponents(self, role: str, axis: str) -> tuple[float, float]:
        """The powers of `axis` (M or K) that |mean| and sd follow for `role` as that axis grows."""
        if (role, axis) != ("phi", "K") or self.twin.name != "dreg":
            return 0, -0.5
        return -1, -1.5 if self.name == "dreg" else -0.5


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
