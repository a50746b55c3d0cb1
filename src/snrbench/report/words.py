"""The meaning of each of our words. A page lists them, and links to them wherever it uses one."""

from typing import NamedTuple

from snrbench.stats import laws


class Word(NamedTuple):
    term: str
    pattern: str  # a JavaScript regular expression for the ways in which a page writes it
    meaning: str


WORDS = [
    Word(
        "θ",
        "θ|generative model",
        "The parameters of the generative model p(x, z). In a VAE, those of the decoder.",
    ),
    Word(
        "φ",
        "φ|inference network",
        "The parameters of the approximate posterior q(z|x). In a VAE, those of the encoder.",
    ),
    Word("role", "roles?", "θ or φ. A parameter that both p and q use has the role “shared”."),
    Word(
        "K",
        "K|groups?",
        "The number of importance samples in a group. Their weights are averaged inside the log.",
    ),
    Word("M", "M", "The number of groups for each data point. Their gradients are averaged."),
    Word(
        "weight",
        "weights?",
        "A sample's importance weight, p(x, z) / q(z|x). If q is the posterior, all are equal.",
    ),
    Word(
        "L_K",
        "L_K|IWAE-64",
        "The importance-weighted bound on log p(x) with K samples. L_1 is the ELBO. IWAE-64 is "
        "L_64, by which runs are compared whatever K trained them. ∇L_K is its gradient.",
    ),
    Word("gap", "gap", "How far a bound lies below log p(x). A tighter bound has a smaller gap."),
    Word(
        "SNR",
        "SNR",
        "Signal-to-noise ratio: the size of a gradient's mean over its standard deviation, on one "
        "fixed batch. It is averaged over the coordinates of θ or φ. Above 1, a single gradient "
        "usually has the right sign. It says nothing of bias.",
    ),
    Word(
        "total SNR",
        "total SNR",
        "The SNR when each gradient has a fresh batch of data, as it has in training.",
    ),
    Word(
        "directional SNR",
        "directional SNR",
        "The length of one gradient along the mean gradient, over its length across it.",
    ),
    Word(
        "plug-in SNR",
        "plug-in( SNR| value)?",
        "The sample mean's size over the sample standard deviation. With R gradients it reads "
        "about 0.8 / √R even when the true SNR is zero.",
    ),
    Word(
        "twin",
        "twins?",
        "An estimator with the same mean and less noise. Its mean lets us measure an SNR that is "
        "too small for the plug-in value.",
    ),
    Word(
        "the theory",
        "theory|theorem|leading terms",
        "Rainforth et al. (2018) and the estimators' own papers. With iwae and a large K, the SNR "
        "goes as K to the power +0.5 for θ, and −0.5 for φ. The leading terms are the paper's "
        "formula for the SNR at a large K.",
    ),
    Word(
        "power",
        "power|exponents?",
        "The slope of a line on log axes. At a power of −0.5, a K that is 100 times larger divides "
        "the SNR by 10. It is fitted over the last factor of ten in K or M, and ± is its 95% "
        "interval.",
    ),
    Word(
        "agrees",
        "agrees|disagrees",
        f"A power agrees if its 95% interval comes within {laws.TOLERANCE} of the theory's, which "
        "holds exactly only at an infinite K. It disagrees if it misses by more, although the "
        "slope has settled and the weights are sound.",
    ),
    Word(
        "not yet asymptotic",
        "not yet asymptotic|not set in",
        "The power misses the theory's, but the slope is still changing with K, or too few samples "
        "share the weight for the theory to apply.",
    ),
    Word(
        "unresolved",
        "unresolved|too uncertain",
        "A value whose 95% interval includes zero, or a power that is known to no better than "
        f"± {laws.WIDEST}.",
    ),
    Word("cell", "cells?", "One M and one K, at which every estimator is measured."),
    Word("replicate", "replicates?", "One gradient estimate. An SNR is measured over many."),
    Word("declined", "declined", "The estimator can't run there, as vimco can't with K = 1."),
    Word(
        "effective sample size",
        "effective\\s+sample size",
        "How many of a group's K samples count: 1 / Σ v², where v are the weights scaled to sum to "
        "1. It is K if they are equal, and 1 if one has all the weight.",
    ),
    Word(
        "collapse",
        "collapsed?",
        "One or two samples carry each group: the effective sample size is under 5, and under the "
        "cube root of K. More samples then change little, and the theory doesn't apply.",
    ),
    Word(
        "heavy tails",
        "heavy[- ]tail(s|ed)|Pareto k",
        "Rare samples have huge weights: the Pareto k of the weights' tail is above "
        f"{laws.HEAVY_PARETO_K:.2f}. Their moments from 1/k up are infinite. The theory needs "
        "four, and an interval may be too narrow.",
    ),
    Word(
        "active units",
        "active\\s+units",
        "The latent units whose mean under q varies between data points, with a variance above "
        "0.01.",
    ),
    Word(
        "run",
        "runs?(?! the| in| there)",
        "One training of the model, with one estimator, M, K and rate.",
    ),
    Word("rate", "rates?", "Adam's learning rate."),
    Word(
        "budget",
        "budgets?|samples? a point",
        "What one training step may cost: M·K samples for each data point, or a time.",
    ),
    Word(
        "trial",
        "trial|finalists?",
        "A contest that trains the choices of estimator, M, K and rate within a budget. The best "
        "few, its finalists, are trained with several seeds.",
    ),
    Word(
        "baseline",
        "baseline",
        "The plain choice that the others must beat: iwae, or vimco for discrete latents. In a "
        "trial it has every sample in one group.",
    ),
    Word("gain", "gains?", "A choice's log p(x) for each data point, less that of the baseline."),
    Word("sweep", "sweep", "Several experiments that differ only in a setting of the model."),
    Word(
        "backend",
        "backends?|torch|tfp",
        "The framework that computed a result: PyTorch (torch) or TensorFlow Probability (tfp).",
    ),
    Word(
        "cross-check",
        "cross-check(ed)?",
        "A comparison of the two backends, which share no code. If they agree, a bug in either is "
        "unlikely.",
    ),
]

ESTIMATORS = {
    "vae": "The ELBO's reparameterised gradient, averaged over all M·K samples.",
    "iwae": "The reparameterised gradient of L_K. With M > 1, the paper calls it MIWAE.",
    "ciwae": "A blend of vae, with the share beta, and iwae.",
    "piwae": "iwae with all M·K samples in one group for θ, and in M groups of K for φ.",
    "dreg": "iwae's mean with less noise for φ, whose gradient is reparameterised twice.",
    "stl": "iwae without the score term (“sticking the landing”). For φ it is biased if K > 1.",
    "rws": "Reweighted wake-sleep: θ follows L_K, and φ lowers KL(posterior ‖ q).",
    "rws_dreg": "The mean of rws, with dreg's way of lowering the noise.",
    "vr_iwae": "The gradient of a Rényi bound, which is L_K at alpha = 0 and the ELBO at 1.",
    "vr_dreg": "The mean of vr_iwae, with dreg's way of lowering the noise.",
    "jvi": "The gradient of a jackknife estimate of log p(x), which has less bias than L_K.",
    "reinforce": "The score-function gradient of L_K, with nothing to lower its noise.",
    "vimco": "reinforce, with a control variate for each sample from the group's other samples.",
    "ovis": "reinforce, with a control variate that is built to be best at a large K.",
    "vargrad": "A score-function gradient of the ELBO, from the variance of the log weights.",
    "u_iwae": "iwae, averaged over several ways of dealing the same M·K samples into groups.",
    "u_dreg": "dreg, averaged over several ways of dealing the same M·K samples into groups.",
    "vr_vimco": "The score-function gradient of vr_iwae's bound, with control variates.",
    "tvo": "The gradient of the thermodynamic bound, which follows a path from q to the posterior.",
    "nvil": "reinforce, with a control variate from a small network that learns to predict L_K.",
}
