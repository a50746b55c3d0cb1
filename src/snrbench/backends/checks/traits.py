"""Finding by trial how a user's model behaves: its parameters' roles, and how it treats rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from snrbench.backends.checks.inspector import Inspector
from snrbench.core.errors import UserError
from snrbench.core.models import ROLES, SHARED, Array, Model, Parameters, Traits
from snrbench.core.streams import stream
from snrbench.plugins.calls import has_log_joint, is_function


def find_roles(inspector: Inspector) -> dict[str, str]:
    """By which density reaches each parameter. If neither does, by what the model declares.

    One with nothing to go by is shared, which is right whichever density reaches it later.
    """
    by_q, by_p = inspector.gradients(inspector.x)
    declared = [inspector.members(role) or () for role in ROLES]

    def role(name: str) -> str:
        for evidence in ((by_p, by_q), declared):
            if found := [role for role, some in zip(ROLES, evidence, strict=True) if name in some]:
                return found[0] if len(found) == 1 else SHARED
        return SHARED

    return {name: role(name) for name in inspector.parameters()}


def jittered(parameters: Parameters, least: float = 0) -> Parameters:
    """Values near the model's own. A weight of exactly zero would hide what lies behind it.

    Each moves by about 5% of itself, plus 5% of `least` times a layer's usual weight.
    """

    def moved(name: str, value: Array) -> Array:
        usual = (value.size / len(value)) ** -0.5 if value.ndim > 1 and value.size else 1
        size = np.where(value == 0, 1, abs(value)) + least * usual
        return np.asarray(value + 0.05 * size * stream(0, "jitter", name).normal(size=value.shape))

    return {name: moved(name, value) for name, value in parameters.items()}


def differ(first: Array, second: Array, tolerance: float = 2e-5) -> bool:
    return not np.allclose(first, second, tolerance, 10 * tolerance, equal_nan=True)


def find_traits(inspector: Inspector) -> Traits:
    """Whether each density is random, and whether the first row's changes with the other rows."""
    x, z = inspector.x, inspector.sample(inspector.x)
    own = inspector.parameters()
    random, by_x, by_z = np.zeros((3, 2), bool)
    for parameters in (own, jittered(own)):
        first, again = (inspector.densities(x, z, parameters) for _ in range(2))
        random |= [differ(*pair, 1e-6) for pair in zip(first, again, strict=True)]
        seed = 0 if random.any() else None
        base = first if seed is None else inspector.densities(x, z, parameters, seed)
        only_first = np.zeros(len(x), int)
        # Where the model holds its data, x only numbers the rows, and two can't be the same.
        other_x = x[only_first] if inspector.points is None else x
        for found, rows in ((by_x, (other_x, z)), (by_z, (x, [one[only_first] for one in z]))):
            changed = inspector.densities(*rows, parameters, seed)
            found |= [differ(a[0], b[0]) for a, b in zip(base, changed, strict=True)]
    batch = by_x | by_z
    batch[0] |= bool(inspector.normalisers()) and not batch.any()
    random_q, random_p, batch_q, batch_p = map(bool, (*random, *batch))
    return Traits(
        random_q,
        random_p,
        batch_q,
        batch_p,
        coupled=bool(by_z.any()),
        has_zeros=bool(np.isneginf(first[1]).any()),
    )


def log_p_by(inspector: Inspector, *members: str) -> tuple[Array, Inspector] | None:
    """log p at some samples, with those `members` in use beside a log_joint, and what gave it.

    None if they don't run as p_z and p_x do: the model may have other uses for those names.
    """
    if not all(is_function(getattr(inspector.model, name, None)) for name in members):
        return None
    other = inspector.evaluated()
    z, other.adapter = other.sample(other.x), replace(other.adapter, members=members)
    try:
        return other.densities(other.x, z, seed=0)[1], other
    except UserError:
        return None


def of_parts(inspector: Inspector) -> dict[str, Any]:
    """The traits `no_prior` and `bare`."""
    if not has_log_joint(inspector.model):
        return {"bare": inspector.adapter.bare}
    both = log_p_by(inspector, "p_z", "p_x")
    return {"no_prior": not log_p_by(inspector, "p_z"), "bare": not both or both[1].adapter.bare}


def notes(model: Model, evaluated: Model) -> tuple[str, ...]:
    """What its numbers include, in sentences for the page."""
    traits, roles = model.traits, set(map(model.role, model.shapes))
    scored = evaluated.traits.random or evaluated.traits.whole_batch
    sentences = {
        "The model gives a log density as a number. The results trust it to be normalised, which "
        "minus a mean squared error is not.": traits.bare,
        "The noise includes q's dropout, or its other random draws. A point's samples share "
        "them, so no M or K reduces that part. The theory leaves it out.": traits.random_q,
        "The noise includes the generative model's dropout, or its other random draws, made anew "
        "for each sample.": traits.random_p,
        "Batch statistics are over the batch, with one sample of each point at a time. So the "
        "gradient depends on the batch's size.": traits.whole_batch,
        "Gradients are of the model in training mode, and scores of the model in evaluation "
        "mode.": (traits.random or traits.whole_batch) and not scored,
        "The model has no mode without those, so its scores have them too.": scored,
        "A parameter that both densities reach has the role shared, and gets the sum of θ's and "
        "φ's gradients.": SHARED in roles,
        "Training applies the hooks on the parameters' gradients. Measurements are of the "
        "gradient before them.": traits.hooked,
        "No parameter belongs to θ alone, so θ has no SNR.": "theta" not in roles,
        "No parameter belongs to φ alone, so φ has no SNR.": "phi" not in roles,
        "The model takes its data whole, as one point: each bound is that of all the data.": (
            model.points is not None and len(model.points) == 1
        ),
        f"It has no bound but the ELBO, and no scores: {traits.only_elbo}.": traits.only_elbo,
    }
    return tuple(sentence for sentence, holds in sentences.items() if holds)
