"""An audit in words, for a terminal and for a notebook."""

import math
from html import escape
from itertools import product
from types import SimpleNamespace
from typing import Any

import xarray as xr
from tabulate import tabulate

from snrbench.core.errors import listed
from snrbench.measurement.audit.slips import SLIPS

_ROLES = {"theta": "θ (the generative model)", "phi": "φ (the encoder)"}
_ROLES["shared"] = "the shared parameters"
_NEEDED = {"verdict", "role", "bias", "bias_low", "bias_high", "form", "scale", "offset"}
_FEASIBLE = 200_000  # replicates
_TERMS = {
    "fixed": "Its noise is right, so the difference is in a term with none: the KL's closed form, "
    "or a penalty.",
    "likelihood": "The likelihood's term differs, or the z that it is given.",
    "kl": "The likelihood's term is right, so the difference is in the KL or the path through z.",
}


class AuditResult(xr.Dataset):
    """A dataset that prints as its findings. `xarray.Dataset(result)` prints as usual."""

    __slots__ = ()

    def __repr__(self) -> str:
        if not _is_whole(self):
            return super().__repr__()
        return "\n".join([*sentences(self), "", _table(self, "simple")]).rstrip()

    def _repr_html_(self) -> str:
        if not _is_whole(self):
            return super()._repr_html_()
        return "".join(f"<p>{escape(one)}</p>" for one in sentences(self)) + _table(self, "html")


def _is_whole(audit: xr.Dataset) -> bool:
    whole = set(audit) >= _NEEDED and "part" in audit.dims and "K" in audit.attrs
    return whole and bool(audit["role"].isin(audit["part"]).all())


def _rows(audit: xr.Dataset) -> list[Any]:
    columns = {str(k): one.values for k, one in audit.variables.items() if one.dims == ("part",)}
    rows = zip(*(one.tolist() for one in columns.values()), strict=True)
    return [SimpleNamespace(**dict(zip(columns, row, strict=True))) for row in rows]


def _percent(share: float) -> str:
    return "∞" if math.isinf(share) else f"{share:.{1 if share < 0.1 else 0}%}"


def _bias(row: Any) -> str:
    if row.verdict == "biased" and row.bias_low:
        return f"{_percent(row.bias)} ({_percent(row.bias_low)} to {_percent(row.bias_high)})"
    if not row.bias_high:
        return "none"
    return "unknown" if math.isinf(row.bias_high) else f"under {_percent(row.bias_high)}"


def _near(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=2e-3)


def _number(value: float) -> str:
    """1/8 for 0.125, but 0.1 as it is."""
    whole = round(1 / value) if 0 < value < 0.4 else 0
    short = len(f"{value:.3g}") <= 4 or not whole or math.log10(whole).is_integer()
    return f"1/{whole}" if not short and _near(1 / whole, value) else f"{value:.3g}"


def _bound(K: int) -> str:
    return "the ELBO" if K == 1 else f"L_{K}"


def _objective(row: Any) -> str:
    """What the part follows, with any weight on the KL."""
    plain = row.form in ("iwae", "dreg")
    if row.part_K == 1:
        name = "the ELBO" + f" from {row.part_M} samples" * (row.part_M > 1)
        name += f", by {row.form}" * (not plain)
    elif row.role == "value" and plain and row.part_M == 1:
        name = _bound(row.part_K)
    else:
        name = f"{row.form} with {f'M = {row.part_M} and ' * (row.part_M > 1)}K = {row.part_K}"
    if (weight := row.part_kl_weight) != 1:
        name += f"{' and' if ' with ' in name else ' with'} a KL weight of "
        name += _number(weight) if row.exact else f"about {weight:.2g}"
    return name


def _reduction(scale: float, told: dict[str, Any]) -> str:
    n, features, scale = told["rows"], told["features"], abs(scale)
    forms = {n / features: f"summed over the rows and divided by the {features} features"}
    forms |= {1 / features: f"divided by the {features} features"}
    forms |= {n: "summed over the rows", 1: "averaged over the rows"}
    return forms.get(
        scale,
        f"times {scale:.3g}" if scale < n else f"summed over the rows and times {scale / n:.3g}",
    )


def _why_weighted(weight: float, told: dict[str, Any]) -> str:
    """The fewest means in place of sums that would give the KL that weight."""
    n, features, units = told["rows"], told["features"], told["units"]
    causes = (
        {1: "", 1 / units: f"the KL is probably averaged over your {units} latent units"},
        {1: "", features: f"the likelihood is probably averaged over your {features} features"},
        {1: ""}
        | {1 / n: f"the KL alone is probably averaged over the {n} rows"}
        | {n: f"the KL alone is probably summed over the {n} rows"},
    )
    fits = [
        [words for _, words in chosen if words]
        for chosen in product(*(one.items() for one in causes))
        if _near(math.prod(factor for factor, _ in chosen), weight)
    ]
    return ", and ".join(sorted(fits, key=len)[0]) if fits else ""


def _what(roles: list[Any], told: dict[str, Any]) -> list[str]:
    """What the loss trains, and its slips."""
    first, last = roles[0], roles[-1]
    reduction, slips = (
        _reduction(first.part_scale, told),
        " ".join(one.slip for one in roles).split(),
    )
    if not all(one.exact for one in roles):
        if (same := {one.verdict for one in roles}) == {"unbiased"}:
            return [f"This has the mean of {_bound(last.target_K)}, {reduction}. It is right."]
        lead = "No known loss gives its very gradients." if "biased" in same else ""
        lead = lead if first.role != "value" else ""
        lines = [f"{lead} The nearest is {_objective(last)}, {reduction}.".strip()]
    elif (first.part_K, first.part_scale) != (last.part_K, last.part_scale):
        lines = [
            f"For {_ROLES[one.role]}, this is {_objective(one)}, "
            f"{_reduction(one.part_scale, told)}."
            for one in roles
        ]
    else:
        lines = [f"This is {_objective(last)}, {reduction}."]
    if all(one.verdict == "unbiased" for one in roles):
        lines[-1] += " It is right."
    for slip in (SLIPS[name] for name in dict.fromkeys(slips)):
        start = "Also," if "To mend it" in lines[-1] else f"{lines.pop()[:-1]}, but"
        lines += [f"{start} {slip.fault}.", f"To mend it: {slip.mend}"]
    if last.exact and (weight := last.part_kl_weight) != told["kl_weight"] and weight >= 0:
        why = _why_weighted(weight / (told["kl_weight"] or 1), told)
        lines.append(
            f"You asked for a KL weight of {_number(told['kl_weight'])}{f': {why}' * bool(why)}. "
            f"If its weight is meant, pass kl_weight={weight:.4g}."
        )
    for one in {one.target_K: one for one in roles if one.part_K != one.target_K}.values():
        swapped = ", so the axes may be swapped" * (one.part_M == one.target_K and one.part_K > 1)
        lines.append(f"You asked for K = {one.target_K}{swapped}.")
    return lines


def _unresolved(row: Any, audit: xr.Dataset) -> str:
    size = "of any size" if math.isinf(row.bias_high) else f"as large as {_percent(row.bias_high)}"
    needed = 2 * int(audit["replicates"]) * (row.bias_high / audit.attrs["tolerance"]) ** 2
    advice = "No feasible number of replicates would settle it. Audit a less noisy loss, a larger "
    advice += "batch, or a model that is further from its optimum."
    if needed <= _FEASIBLE:
        advice = f"replicates={int(float(f'{needed:.2g}')):_} should settle it."
    return f"The bias of {_ROLES[row.role]} could still be {size}: it is unresolved. {advice}"


def _gradient(row: Any, rows: list[Any]) -> str:
    subject, like = f"The gradient of {_ROLES[row.role]}", row.matches
    if row.verdict == "unbiased":
        within = f": any bias is {_bias(row)}" * bool(row.bias_high)
        return f"{subject} is unbiased{within}. It behaves like {like}."
    size = _bias(row) if row.bias_low else f"an amount that is {_bias(row)} here"
    if like and like not in ("iwae", "vae", "dreg", "piwae"):
        where = f" at K = {row.target_K}," * (row.target_K > 1)
        return f"{subject} is that of {like}, which is biased{where} by {size}."
    if row.exact or like:
        return f"{subject} is biased by {size}." + f" It has the mean of {like}." * (not row.exact)
    tensors = [one.part for one in rows[1:] if one.role == row.role != one.part]
    wrong = [one.part for one in rows if one.part in tensors and one.verdict == "biased"]
    where = "all its tensors" if wrong == tensors else listed(wrong) if wrong else ""
    found = f"{subject} is biased by {size}{f', in {where}' * bool(where)}."
    return f"{found} {_TERMS.get(row.term, '')}".strip()


def _value(audit: xr.Dataset, K: int) -> str:
    nats, error, told = float(audit["offset"]), audit.attrs["value_error"], audit.attrs
    if audit["value_verdict"] == "unbiased":
        within = f", to within {abs(nats) + error:.2g} nats a row" * (not told["constant_offset"])
        return f"Its value is that of the objective{within}."
    if audit["value_verdict"] == "unresolved":
        return f"Its value could still be off by {abs(nats) + error:.2g} nats a row."
    amount = f"{abs(nats):.3g}" + f" ± {error:.2g}" * (not told["constant_offset"])
    found = f"Its value is {amount} nats a row too {'high' if nats > 0 else 'low'}"
    if abs(nats + math.log(K)) <= error + 2e-3 < math.log(K) / 2:
        return f"{found}: minus the loss is log {K} above L_K. Subtract that before you report it."
    if told["constant_offset"]:
        return f"{found}. A constant changes no gradient, but take it out before you report it."
    right = "biased" not in audit["verdict"] or (K > 1 and nats < 0)
    return f"{found}{', as that of a surrogate such as Σv·log w is' * right}. Don't report it."


def _of_value_alone(row: Any, audit: xr.Dataset) -> list[str]:
    bound, error = _bound(row.target_K), (row.bias_high - row.bias_low) / 2
    short = row.bias
    if row.verdict == "unbiased":
        found = f"Its value is {bound}, to within {abs(short) + error:.2g} nats a row."
    elif row.verdict == "unresolved":
        found = f"Its value could still be off {bound} by {abs(short) + error:.2g} nats a row."
    else:
        amount = f"{abs(short):.3g}" + f" ± {error:.2g}" * (error > 1e-3)
        found = f"Its value is not {bound}: as a bound, it is {amount} nats a row "
        found += "lower." if short > 0 else "higher."
        found += f" It lacks −log {row.target_K}." * _near(-short, math.log(row.target_K))
    lead = "It has no gradient, so it trains nothing, and only its value was checked."
    return [lead, found, *_what([row], audit.attrs)]


def sentences(audit: xr.Dataset) -> list[str]:
    rows, told = _rows(audit), audit.attrs
    roles = [row for row in rows if row.part == row.role]
    trust = "It is taken on trust that q and the densities are the model that you mean"
    weighted = told["kl_weight"] != 1 or roles[-1].part_kl_weight != 1
    trust += ", and that its prior is the usual one." if told["assumed_prior"] and weighted else "."
    if roles[0].role == "value":
        return [*_of_value_alone(roles[0], audit), trust]
    targets = " and ".join(dict.fromkeys(_bound(row.target_K) for row in roles))
    return [
        *(_unresolved(row, audit) for row in roles if row.verdict == "unresolved"),
        *_what(roles, told),
        *(_gradient(row, rows) for row in roles if row.verdict != "unresolved"),
        _value(audit, roles[0].part_K),
        f"A bias is a share of the length of the gradient of {targets}, from "
        f"{int(audit['replicates']):,} gradients."
        + " What the loss is was found with dropout off."
        * told["dropout"],
        trust,
    ]


def _table(audit: xr.Dataset, form: str) -> str:
    if "built_in_snr" not in audit:
        return ""
    header = ["part", "verdict", "bias", "matches", "SNR"]
    header += [f"{name}'s SNR" for name in audit["estimator"].values]
    others = audit["built_in_snr"].transpose("part", ...).values.reshape(audit.sizes["part"], -1)
    lines = [
        [row.part, row.verdict, _bias(row), row.matches, *(f"{v:.3g}" for v in (row.snr, *snrs))]
        for row, snrs in zip(_rows(audit), others, strict=True)
    ]
    return str(tabulate(lines, header, form, disable_numparse=True))
