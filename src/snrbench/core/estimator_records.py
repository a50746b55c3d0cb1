"""The record of each built-in estimator: plain facts, which the other layers read.

The formulas are not here: each backend has its own, in estimators/built_in.py.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

EVERY_SAMPLE = -1  # as `least_finite`: all K of a group


class Paper(NamedTuple):
    short: str  # as the text cites it. It starts with the first surname, and ends with the year
    authors: str
    title: str
    where: dict[str, str]  # BibTeX fields
    arxiv: str = ""


@dataclass(frozen=True)
class Record:
    """The defaults are those of an estimator whose φ follows something other than ∇L_K."""

    name: str
    meaning: str = ""  # a sentence for the report's readers
    theta: str = ""  # what θ follows, in words
    phi: str = ""
    paper: Paper | None = None
    options: dict[str, float] = field(default_factory=dict)  # the defaults. Each lies in [0, 1]
    needs_path: bool = True  # it differentiates through z, so z must be continuous and p unbroken
    needs_score: bool = True  # p ≠ −s: it differentiates log q at a fixed z, in a fixed support
    needs_independent_rows: bool = False  # it rests on an identity that coupled rows void
    least_K: int = 1
    least_finite: int = 1  # how many of a group's log weights must be above −∞
    twin: str | None = None  # its name. None if the estimator is its own twin
    unbiased: bool = False  # its mean for φ is ∇L_K
    law: tuple[float, float] = (0, -0.5)  # the powers of K that |mean| and sd follow for φ
    ungrouped: bool = False  # it is iwae at K = 1 on all M·K samples, however they are grouped
    pools_groups: bool = False  # θ weighs all M·K samples together, so M changes its bound
    regroups: bool = False  # it is a mean over several partitions of the M·K samples into groups
    theta_on_elbo: bool = False  # θ weighs its samples alike, so K doesn't tighten its bound
    learns: bool = False  # it has parameters of its own, and a loss that trains them
    # How a KL weight changes φ's gradient, through its direct term: the part that log q gives at a
    # fixed z. That term is kept ("direct"), reparameterised again ("doubly"), added to a learning
    # signal ("scored"), or left out ("absent"). Empty if the estimator has no form with a weight.
    kl_form: str = ""
    # The facts that differ where its one option is 0 or 1.
    at: dict[float, dict[str, Any]] = field(default_factory=dict)


_ICLR = {"booktitle": "International Conference on Learning Representations"}
_ICML = {"booktitle": "International Conference on Machine Learning"}
_NEURIPS = {"booktitle": "Advances in Neural Information Processing Systems"}
RAINFORTH = Paper(
    "Rainforth et al. 2018",
    "Tom Rainforth, Adam R. Kosiorek, Tuan Anh Le, Chris J. Maddison, Maximilian Igl, Frank Wood, "
    "Yee Whye Teh",
    "Tighter Variational Bounds are Not Necessarily Better",
    _ICML | {"pages": "4277--4285"},
    "1802.04537",
)
_KINGMA = Paper(
    "Kingma and Welling 2014",
    "Diederik P. Kingma, Max Welling",
    "Auto-Encoding Variational Bayes",
    _ICLR,
    "1312.6114",
)
_BURDA = Paper(
    "Burda et al. 2016",
    "Yuri Burda, Roger Grosse, Ruslan Salakhutdinov",
    "Importance Weighted Autoencoders",
    _ICLR,
    "1509.00519",
)
_TUCKER = Paper(
    "Tucker et al. 2019",
    "George Tucker, Dieterich Lawson, Shixiang Gu, Chris J. Maddison",
    "Doubly Reparameterized Gradient Estimators for Monte Carlo Objectives",
    _ICLR,
    "1810.04152",
)
_ROEDER = Paper(
    "Roeder et al. 2017",
    "Geoffrey Roeder, Yuhuai Wu, David Duvenaud",
    "Sticking the Landing: Simple, Lower-Variance Gradient Estimators for Variational Inference",
    _NEURIPS | {"volume": "30"},
    "1703.09194",
)
_BORNSCHEIN = Paper(
    "Bornschein and Bengio 2015",
    "Jörg Bornschein, Yoshua Bengio",
    "Reweighted Wake-Sleep",
    _ICLR,
    "1406.2751",
)
_DAUDEL = Paper(
    "Daudel et al. 2023",
    "Kamélia Daudel, Joe Benton, Yuyang Shi, Arnaud Doucet",
    "Alpha-divergence Variational Inference Meets Importance Weighted Auto-Encoders: "
    "Methodology and Asymptotics",
    {"journal": "Journal of Machine Learning Research", "volume": "24"}
    | {"number": "243", "pages": "1--83"},
    "2210.06226",
)
_NOWOZIN = Paper(
    "Nowozin 2018",
    "Sebastian Nowozin",
    "Debiasing Evidence Approximations: On Importance-weighted Autoencoders and Jackknife "
    "Variational Inference",
    _ICLR,
)
_WILLIAMS = Paper(
    "Williams 1992",
    "Ronald J. Williams",
    "Simple Statistical Gradient-Following Algorithms for Connectionist Reinforcement Learning",
    {"journal": "Machine Learning", "volume": "8", "pages": "229--256"}
    | {"doi": "10.1007/BF00992696"},
)
_MNIH = Paper(
    "Mnih and Rezende 2016",
    "Andriy Mnih, Danilo J. Rezende",
    "Variational Inference for Monte Carlo Objectives",
    _ICML | {"pages": "2188--2196"},
    "1602.06725",
)
_LIEVIN = Paper(
    "Liévin et al. 2020",
    "Valentin Liévin, Andrea Dittadi, Anders Christensen, Ole Winther",
    "Optimal Variance Control of the Score-Function Gradient Estimator for "
    "Importance-Weighted Bounds",
    _NEURIPS | {"volume": "33", "pages": "16591--16602"},
    "2008.01998",
)
_RICHTER = Paper(
    "Richter et al. 2020",
    "Lorenz Richter, Ayman Boustati, Nikolas Nüsken, Francisco J. R. Ruiz, Ömer Deniz Akyildiz",
    "VarGrad: A Low-Variance Gradient Estimator for Variational Inference",
    _NEURIPS | {"volume": "33", "pages": "13481--13492"},
)
_BURRONI = Paper(
    "Burroni et al. 2023",
    "Javier Burroni, Kenta Takatsu, Justin Domke, Daniel Sheldon",
    "U-Statistics for Importance-Weighted Variational Inference",
    {"journal": "Transactions on Machine Learning Research"},
    "2302.13918",
)
_DAUDEL_VIMCO = Paper(
    "Daudel et al. 2026",
    "Kamélia Daudel, others",
    "Importance Weighted Variational Inference without the Reparameterization Trick",
    {"journal": "arXiv preprint"},
    "2602.01412",
)
_MASRANI = Paper(
    "Masrani et al. 2019",
    "Vaden Masrani, Tuan Anh Le, Frank Wood",
    "The Thermodynamic Variational Objective",
    _NEURIPS | {"volume": "32"},
    "1907.00031",
)
_GREGOR = Paper(
    "Mnih and Gregor 2014",
    "Andriy Mnih, Karol Gregor",
    "Neural Variational Inference and Learning in Belief Networks",
    _ICML,
    "1402.0030",
)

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
        _KINGMA,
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
        _BURDA,
        **_AS_IWAE | _PLAIN,
    ),
    Record(
        "ciwae",
        "A blend of vae, with the share beta, and iwae.",
        MIXED,
        MIXED,
        RAINFORTH,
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
        RAINFORTH,
        pools_groups=True,
        **_AS_IWAE | _PLAIN,
    ),
    Record(
        "dreg",
        "iwae's mean with less noise for φ, whose gradient is reparameterised twice.",
        "L_K",
        "L_K",
        _TUCKER,
        **_AS_DREG | _DOUBLY,
    ),
    Record(
        "stl",
        "iwae without the score term (“sticking the landing”). For φ it is biased if K > 1.",
        "L_K",
        "no bound, for K > 1",
        _ROEDER,
        **_ABSENT,
    ),
    Record(
        "rws",
        "Reweighted wake-sleep: θ follows L_K, and φ lowers KL(posterior ‖ q).",
        "L_K",
        _WAKE,
        _BORNSCHEIN,
        twin="rws_dreg",
        **_PATHLESS,
    ),
    Record(
        "rws_dreg",
        "The mean of rws, with dreg's way of lowering the noise.",
        "L_K",
        _WAKE,
        _TUCKER,
        needs_independent_rows=True,
    ),
    Record(
        "vr_iwae",
        "The gradient of a Rényi bound, which is L_K at alpha = 0 and the ELBO at 1.",
        RENYI,
        RENYI,
        _DAUDEL,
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
        _DAUDEL,
        {"alpha": 0.5},
        at={0: _AS_DREG, 1: _AS_ELBO},
        **_DOUBLY,
    ),
    Record(
        "jvi",
        "The gradient of a jackknife estimate of log p(x), which has less bias than L_K.",
        _JACKKNIFE,
        _JACKKNIFE,
        _NOWOZIN,
        twin="jvi_twin",
        law=(math.nan, math.nan),
        **_LEAVES_ONE_OUT | _PLAIN,
    ),
    Record(
        "reinforce",
        "The score-function gradient of L_K, with nothing to lower its noise.",
        "L_K",
        "L_K",
        _WILLIAMS,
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
        _MNIH,
        **_AS_IWAE | _LEAVES_ONE_OUT | _SCORED,
    ),
    Record(
        "ovis",
        "reinforce, with a control variate that is built to be best at a large K.",
        "L_K",
        "L_K, at γ = 0",
        _LIEVIN,
        {"gamma": 0},
        twin="ovis_twin",
        at={0: _AS_DREG | _SCORED | {"twin": "dreg"}},
        **_LEAVES_ONE_OUT | _PATHLESS,
    ),
    Record(
        "vargrad",
        "A score-function gradient of the ELBO, from the variance of the log weights.",
        "the ELBO",
        "the ELBO",
        _RICHTER,
        twin="ciwae_twin",
        theta_on_elbo=True,
        **_LEAVES_ONE_OUT | _AS_ELBO | _PATHLESS | _ABSENT,
    ),
    Record(
        "u_iwae",
        "iwae, averaged over several ways of dealing the same M·K samples into groups.",
        "L_K",
        "L_K",
        _BURRONI,
        **_AS_IWAE | _PLAIN | _REGROUPED,
    ),
    Record(
        "u_dreg",
        "dreg, averaged over several ways of dealing the same M·K samples into groups.",
        "L_K",
        "L_K",
        _BURRONI,
        **_AS_DREG | _DOUBLY | _REGROUPED,
    ),
    Record(
        "vr_vimco",
        "The score-function gradient of vr_iwae's bound, with control variates.",
        RENYI,
        RENYI,
        _DAUDEL_VIMCO,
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
        _MASRANI,
        {"beta": 0.3},
        twin="tvo_twin",
        **_LEAVES_ONE_OUT | _AS_ELBO | _PATHLESS,
    ),
    Record(
        "nvil",
        "reinforce, with a control variate from a small network that learns to predict L_K.",
        "L_K",
        "L_K",
        _GREGOR,
        twin="dreg",
        unbiased=True,
        law=(-1, math.nan),  # its noise depends on how well the baseline fits
        learns=True,
        **_SCORED,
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
