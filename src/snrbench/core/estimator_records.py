"""The record of each built-in estimator: plain facts, which the other layers read.

The formulas are not here: each backend has its own, in estimators/built_in.py.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from snrbench.core import papers

EVERY_SAMPLE = -1  # as `least_finite`: all K of a group


@dataclass(frozen=True)
class Record:
    """The defaults are those of an estimator whose φ follows something other than ∇L_K."""

    name: str
    meaning: str = ""  # a sentence for the report's readers
    theta: str = ""  # what θ follows, in words
    phi: str = ""
    paper: papers.Paper | None = None
    options: dict[str, float] = field(default_factory=dict)  # the defaults
    span: tuple[float, float] = (0, 1)  # in which each option lies
    needs_path: bool = True  # it differentiates through z, so z must be continuous and p unbroken
    needs_score: bool = True  # p ≠ −s: it differentiates log q at a fixed z, in a fixed support
    needs_independent_rows: bool = False  # it rests on an identity that coupled rows void
    least_K: int = 1
    least_finite: int = 1  # how many of a group's log weights must be above −∞
    twin: str | None = None  # its name. None if the estimator is its own twin
    unbiased: bool = False  # its mean for φ is ∇L_K
    biased: bool = False  # its mean is not the gradient of the objective that it is meant for
    law: tuple[float, float] = (0, -0.5)  # the powers of K that |mean| and sd follow for φ
    ungrouped: bool = False  # it is iwae at K = 1 on all M·K samples, however they are grouped
    pools_groups: bool = False  # θ weighs all M·K samples together, so M changes its bound
    regroups: bool = False  # it is a mean over several partitions of the M·K samples into groups
    theta_on_elbo: bool = False  # θ weighs its samples alike, so K doesn't tighten its bound
    learns: bool = False  # it has parameters of its own, and a loss that trains them
    # It draws discrete latents in a way of its own: "relaxed", "antithetic" or "summed". It is then
    # an objective and not coefficients, and follows the ELBO on all M·K samples.
    draws: str = ""
    # How a KL weight changes φ's gradient, through its direct term: the part that log q gives at a
    # fixed z. That term is kept ("direct"), reparameterised again ("doubly"), added to a learning
    # signal ("scored"), or left out ("absent"). Empty if the estimator has no form with a weight.
    kl_form: str = ""
    # The facts that differ where its one option is 0 or 1.
    at: dict[float, dict[str, Any]] = field(default_factory=dict)


# Facts that several estimators share.
_AS_IWAE: dict[str, Any] = {"twin": "dreg", "unbiased": True, "law": (-1, -0.5), "least_finite": 1}
_AS_DREG: dict[str, Any] = {"unbiased": True, "law": (-1, -1.5)}
_AS_ELBO: dict[str, Any] = {"least_finite": EVERY_SAMPLE}
_PLAIN: dict[str, Any] = {"needs_score": False, "kl_form": "direct"}
_DOUBLY: dict[str, Any] = {"needs_independent_rows": True, "kl_form": "doubly"}
_PATHLESS: dict[str, Any] = {"needs_path": False, "needs_independent_rows": True}
_SCORED: dict[str, Any] = _PATHLESS | {"kl_form": "scored"}
_ABSENT: dict[str, Any] = {"kl_form": "absent"}
_LEAVES_ONE_OUT: dict[str, Any] = {"least_K": 2, "least_finite": 2}
_REGROUPED: dict[str, Any] = {"regroups": True, "twin": "u_dreg"}
_DISCRETE: dict[str, Any] = {"theta": "the ELBO", "phi": "the ELBO", "theta_on_elbo": True}
_DISCRETE |= {"needs_path": False, "needs_score": False, "kl_form": "direct"}
_RELAXED: dict[str, Any] = _DISCRETE | {"draws": "relaxed", "phi": "the ELBO, with a bias"}
_RELAXED["biased"] = True
_SOFT: dict[str, Any] = _RELAXED | {"theta": "the ELBO, with a bias"}
_ANTITHETIC: dict[str, Any] = _DISCRETE | {"draws": "antithetic", "needs_independent_rows": True}
_SUMMED: dict[str, Any] = _ANTITHETIC | {"draws": "summed"}
_THERMODYNAMIC = "the TVO on {0, β, 1}, as K grows"
RENYI, MIXED = "the VR-IWAE bound", "β·ELBO + (1−β)·L_K"
_JACKKNIFE, _WAKE = "K·L_K − (K−1)·L_K−1", "−KL(p‖q), as K grows"

# Datasets and the docs' table list the estimators in this order.
_BUILT_IN = (
    Record(
        "vae",
        "The ELBO's reparameterised gradient, averaged over all M·K samples.",
        "the ELBO",
        "the ELBO",
        papers.KINGMA,
        twin="ciwae_twin",
        ungrouped=True,
        theta_on_elbo=True,
        **_AS_ELBO | _PLAIN,
    ),
    Record(
        "iwae",
        "The reparameterised gradient of L_K. With M > 1, the paper calls it MIWAE.",
        "L_K",
        "L_K",
        papers.BURDA,
        **_AS_IWAE | _PLAIN,
    ),
    Record(
        "ciwae",
        "A blend of vae, with the share beta, and iwae.",
        MIXED,
        MIXED,
        papers.RAINFORTH,
        {"beta": 0.5},
        twin="ciwae_twin",
        at={0: _AS_IWAE},
        **_AS_ELBO | _PLAIN,
    ),
    Record(
        "piwae",
        "iwae with all M·K samples in one group for θ, and in M groups of K for φ.",
        "L_MK",
        "L_K",
        papers.RAINFORTH,
        pools_groups=True,
        **_AS_IWAE | _PLAIN,
    ),
    Record(
        "dreg",
        "iwae's mean with less noise for φ, whose gradient is reparameterised twice.",
        "L_K",
        "L_K",
        papers.TUCKER,
        **_AS_DREG | _DOUBLY,
    ),
    Record(
        "stl",
        "iwae without the score term (“sticking the landing”). For φ it is biased if K > 1.",
        "L_K",
        "no bound, for K > 1",
        papers.ROEDER,
        biased=True,
        **_ABSENT,
    ),
    Record(
        "rws",
        "Reweighted wake-sleep: θ follows L_K, and φ lowers KL(posterior ‖ q).",
        "L_K",
        _WAKE,
        papers.BORNSCHEIN,
        twin="rws_dreg",
        biased=True,
        **_PATHLESS,
    ),
    Record(
        "rws_dreg",
        "The mean of rws, with dreg's way of lowering the noise.",
        "L_K",
        _WAKE,
        papers.TUCKER,
        needs_independent_rows=True,
        biased=True,
    ),
    Record(
        "vr_iwae",
        "The gradient of a Rényi bound, which is L_K at alpha = 0 and the ELBO at 1.",
        RENYI,
        RENYI,
        papers.DAUDEL,
        {"alpha": 0.5},
        twin="vr_dreg",
        at={0: _AS_IWAE, 1: _AS_ELBO},
        **_PLAIN,
    ),
    Record(
        "vr_dreg",
        "The mean of vr_iwae, with dreg's way of lowering the noise.",
        RENYI,
        RENYI,
        papers.DAUDEL,
        {"alpha": 0.5},
        at={0: _AS_DREG, 1: _AS_ELBO},
        **_DOUBLY,
    ),
    Record(
        "jvi",
        "The gradient of a jackknife estimate of log p(x), which has less bias than L_K.",
        _JACKKNIFE,
        _JACKKNIFE,
        papers.NOWOZIN,
        twin="jvi_twin",
        law=(math.nan, math.nan),
        **_LEAVES_ONE_OUT | _PLAIN,
    ),
    Record(
        "reinforce",
        "The score-function gradient of L_K, with nothing to lower its noise.",
        "L_K",
        "L_K",
        papers.WILLIAMS,
        twin="dreg",
        unbiased=True,
        law=(-1, 0.5),
        **_SCORED,
    ),
    Record(
        "vimco",
        "reinforce, with a control variate for each sample from the group's other samples.",
        "L_K",
        "L_K",
        papers.MNIH,
        **_AS_IWAE | _LEAVES_ONE_OUT | _SCORED,
    ),
    Record(
        "ovis",
        "reinforce, with a control variate that is built to be best at a large K.",
        "L_K",
        "L_K, at γ = 0",
        papers.LIEVIN,
        {"gamma": 0},
        twin="ovis_twin",
        biased=True,
        at={0: _AS_DREG | _SCORED | {"twin": "dreg", "biased": False}},
        **_LEAVES_ONE_OUT | _PATHLESS,
    ),
    Record(
        "vargrad",
        "A score-function gradient of the ELBO, from the variance of the log weights.",
        "the ELBO",
        "the ELBO",
        papers.RICHTER,
        twin="ciwae_twin",
        theta_on_elbo=True,
        **_LEAVES_ONE_OUT | _AS_ELBO | _PATHLESS | _ABSENT,
    ),
    Record(
        "u_iwae",
        "iwae, averaged over several ways of dealing the same M·K samples into groups.",
        "L_K",
        "L_K",
        papers.BURRONI,
        **_AS_IWAE | _PLAIN | _REGROUPED,
    ),
    Record(
        "u_dreg",
        "dreg, averaged over several ways of dealing the same M·K samples into groups.",
        "L_K",
        "L_K",
        papers.BURRONI,
        **_AS_DREG | _DOUBLY | _REGROUPED,
    ),
    Record(
        "vr_vimco",
        "The score-function gradient of vr_iwae's bound, with control variates.",
        RENYI,
        RENYI,
        papers.DAUDEL_VIMCO,
        {"alpha": 0.5},
        twin="vr_dreg",
        at={0: _AS_DREG | {"twin": "dreg"}, 1: _AS_ELBO | _ABSENT},
        **_LEAVES_ONE_OUT | _SCORED,
    ),
    Record(
        "tvo",
        "The gradient of the thermodynamic bound, which follows a path from q to the posterior.",
        _THERMODYNAMIC,
        _THERMODYNAMIC,
        papers.MASRANI,
        {"beta": 0.3},
        twin="tvo_twin",
        biased=True,
        **_LEAVES_ONE_OUT | _AS_ELBO | _PATHLESS,
    ),
    Record(
        "nvil",
        "reinforce, with a control variate from a small network that learns to predict L_K.",
        "L_K",
        "L_K",
        papers.GREGOR,
        twin="dreg",
        unbiased=True,
        law=(-1, math.nan),  # its noise depends on how well the baseline fits
        learns=True,
        **_SCORED,
    ),
    Record(
        "st",
        "Straight-through: a hard z, with the gradient that its probabilities would get.",
        paper=papers.BENGIO,
        **_RELAXED,
    ),
    Record(
        "gumbel",
        "Gumbel-softmax: the model is given a soft z. A lower tau has less bias and more noise.",
        paper=papers.JANG,
        options={"tau": 0.5},
        span=(0.001, 1000),
        **_SOFT,
    ),
    Record(
        "gumbel_st",
        "A hard z, with the gradient of gumbel's soft one.",
        paper=papers.JANG,
        options={"tau": 1},
        span=(0.001, 1000),
        **_RELAXED,
    ),
    Record(
        "reinmax",
        "A hard z, with a gradient that is right to second order, where st's is to first.",
        paper=papers.LIU,
        options={"tau": 1},
        span=(1, 1000),
        **_RELAXED,
    ),
    Record(
        "disarm",
        "An unbiased gradient for binary units, from pairs of opposite samples.",
        paper=papers.DONG,
        **_ANTITHETIC,
    ),
    Record(
        "arms",
        "disarm, with all of a point's samples drawn to oppose one another.",
        paper=papers.DIMITRIEV,
        **_ANTITHETIC,
    ),
    Record(
        "exact",
        "The sum over all states of the discrete latents. Its cost grows with their number.",
        law=(math.nan, math.nan),
        **_SUMMED,
    ),
)
# A config can't name these. Each takes the options of the estimator whose twin it is.
_TWINS_ONLY = (
    Record("ciwae_twin", options={"beta": 1.0}, kl_form="doubly", **_AS_ELBO),
    Record("jvi_twin", kl_form="doubly", **_LEAVES_ONE_OUT),
    Record("ovis_twin", options={"gamma": 0}),
    Record("tvo_twin", options={"beta": 0.3}, **_AS_ELBO),
)
BUILT_IN = {record.name: record for record in _BUILT_IN}
RECORDS = BUILT_IN | {record.name: record for record in _TWINS_ONLY}
ALIASES = {"miwae": "iwae"}
