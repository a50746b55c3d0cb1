"""Each estimator's colour and marker."""

from collections.abc import Iterable
from itertools import cycle
from typing import NamedTuple, TypeAlias

from snrbench.core.estimators import Estimator, labelled


class Look(NamedTuple):
    colour: str
    shape: str  # one of Vega's, or a path in the square from −1 to 1


Looks: TypeAlias = dict[str, Look]

_STAR = "M0,-1.3L.32,-.44L1.24,-.4L.51,.17L.76,1.05L0,.54L-.76,1.05L-.51,.17L-1.24,-.4L-.32,-.44Z"
# The first six colours are Okabe and Ito's. The rest were searched for, to lie as far from the
# others as those do, with each of three kinds of colour blindness.
_FIXED = {
    "vae": Look("#0072B2", "square"),
    "iwae": Look("#D55E00", "circle"),
    "ciwae": Look("#009E73", "triangle-up"),
    "piwae": Look("#E69F00", "triangle-down"),
    "dreg": Look("#CC79A7", "diamond"),
    "stl": Look("#56B4E9", "cross"),
    "rws": Look("#AA0000", "triangle-left"),
    "rws_dreg": Look("#883366", "triangle-right"),
    "vr_iwae": Look("#EE1155", "M-.4,-1.2H.4V1.2H-.4Z"),
    "vr_dreg": Look("#5533BB", "M-1.2,-.4H1.2V.4H-1.2Z"),
    "jvi": Look("#770022", "M-1.1,.6A1.1,1.3 0 0 1 1.1,.6Z"),
    "reinforce": Look("#CCBB66", "M-1,-1H1L-1,1H1Z"),
    "vimco": Look("#551177", "M-1,-1V1L1,-1V1Z"),
    "ovis": Look("#9977FF", _STAR),
}
_SPARE_COLOURS = ["#666633", "#AA2299", "#77BB77", "#EEAACC", "#000000"]
_SPARE_SHAPES = ["M-1,-1H1L-1,1Z", "M-1.1,-.6A1.1,1.3 0 0 0 1.1,-.6Z"]
SHAPES = [look.shape for look in _FIXED.values()]


def looks_of(labels: Iterable[str]) -> Looks:
    """Those in `_FIXED` look the same in every study. Any other takes the next spare look."""
    fixed = {Estimator(name).key: look for name, look in _FIXED.items()}
    spare = map(Look, cycle(_SPARE_COLOURS), cycle(_SPARE_SHAPES + SHAPES[::-1]))
    keys = {label: labelled(label).key for label in sorted(set(labels))}
    return {label: fixed.pop(key) if key in fixed else next(spare) for label, key in keys.items()}
