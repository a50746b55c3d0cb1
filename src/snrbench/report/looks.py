"""Each estimator's colour, marker and meaning on a page. A family shares a colour."""

from collections.abc import Iterable
from itertools import chain, cycle, repeat
from typing import NamedTuple, TypeAlias

from snrbench.core.estimators import Estimator, labelled


class Look(NamedTuple):
    colour: str
    shape: str  # one of Vega's, or a path in the square from −1 to 1


class Family(NamedTuple):
    colour: str
    shapes: dict[str, str]  # of each member


Looks: TypeAlias = dict[str, Look]

_STAR = "M0,-1.3L.32,-.44L1.24,-.4L.51,.17L.76,1.05L0,.54L-.76,1.05L-.51,.17L-1.24,-.4L-.32,-.44Z"
_UP, _DOWN, _LEFT, _RIGHT = (f"triangle-{way}" for way in ("up", "down", "left", "right"))
# Every shape encloses an area, since the second backend is drawn as an outline.
SHAPES = [
    *("circle", "square", _UP, "diamond", "cross", _DOWN, _STAR, _LEFT, _RIGHT),
    *("M-.4,-1.2H.4V1.2H-.4Z", "M-1.2,-.4H1.2V.4H-1.2Z", "M-1,-1H1L-1,1H1Z", "M-1,-1V1L1,-1V1Z"),
]
# The first six colours are Okabe and Ito's. The others are as far from them as they are from each
# other, with each of three kinds of colour blindness.
FAMILIES = {
    "the ELBO": Family("#0072B2", {"vae": "square", "vargrad": _STAR}),
    "L_K, through z": Family("#D55E00", {"iwae": "circle", "piwae": _DOWN, "u_iwae": "cross"}),
    "other bounds": Family("#009E73", {"ciwae": _UP, "vr_iwae": "circle", "jvi": "cross"}),
    "no score term": Family(
        "#CC79A7", {"dreg": "diamond", "stl": "cross", "vr_dreg": "circle", "u_dreg": _DOWN}
    ),
    "reweighted": Family("#56B4E9", {"rws": _LEFT, "rws_dreg": "square", "tvo": _STAR}),
    "score, with a baseline": Family(
        "#E69F00", {"reinforce": "square", "vimco": _UP, "nvil": "cross"}
    ),
    "score, with a control variate": Family("#551177", {"ovis": _STAR, "vr_vimco": "square"}),
    "relaxed": Family(
        "#7700FF", {"st": "square", "gumbel": "circle", "gumbel_st": _UP, "reinmax": _STAR}
    ),
    "opposed or summed": Family("#772211", {"disarm": _LEFT, "arms": _RIGHT, "exact": "diamond"}),
}
FIXED = {
    name: Look(family.colour, shape)
    for family in FAMILIES.values()
    for name, shape in family.shapes.items()
}
_SPARE_COLOURS = ["#000000", "#666633", "#9977FF", "#AA0000", "#77BB77"]


def looks_of(labels: Iterable[str]) -> Looks:
    """A built-in estimator at its default options looks the same in every study.

    At other options it keeps its colour, with a free marker. A user's takes a spare colour.
    """
    looks: Looks = {}
    taken, spare = set(FIXED.values()), map(Look, cycle(_SPARE_COLOURS), cycle(SHAPES))
    for label in sorted(set(labels)):
        estimator = labelled(label)
        usual = None if estimator.own else FIXED[estimator.name]
        if usual and estimator.key == Estimator(estimator.name).key:
            looks[label] = usual
        else:
            related = map(Look, repeat(usual.colour), SHAPES) if usual else ()
            looks[label] = next(chain((one for one in related if one not in taken), spare))
            taken.add(looks[label])
    return looks
