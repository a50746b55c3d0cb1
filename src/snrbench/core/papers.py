"""The papers that the built-in estimators come from."""

from typing import NamedTuple


class Paper(NamedTuple):
    short: str  # as the text cites it. It starts with the first surname, and ends with the year
    authors: str
    title: str
    where: dict[str, str]  # BibTeX fields
    arxiv: str = ""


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
KINGMA = Paper(
    "Kingma and Welling 2014",
    "Diederik P. Kingma, Max Welling",
    "Auto-Encoding Variational Bayes",
    _ICLR,
    "1312.6114",
)
BURDA = Paper(
    "Burda et al. 2016",
    "Yuri Burda, Roger Grosse, Ruslan Salakhutdinov",
    "Importance Weighted Autoencoders",
    _ICLR,
    "1509.00519",
)
TUCKER = Paper(
    "Tucker et al. 2019",
    "George Tucker, Dieterich Lawson, Shixiang Gu, Chris J. Maddison",
    "Doubly Reparameterized Gradient Estimators for Monte Carlo Objectives",
    _ICLR,
    "1810.04152",
)
ROEDER = Paper(
    "Roeder et al. 2017",
    "Geoffrey Roeder, Yuhuai Wu, David Duvenaud",
    "Sticking the Landing: Simple, Lower-Variance Gradient Estimators for Variational Inference",
    _NEURIPS | {"volume": "30"},
    "1703.09194",
)
BORNSCHEIN = Paper(
    "Bornschein and Bengio 2015",
    "Jörg Bornschein, Yoshua Bengio",
    "Reweighted Wake-Sleep",
    _ICLR,
    "1406.2751",
)
DAUDEL = Paper(
    "Daudel et al. 2023",
    "Kamélia Daudel, Joe Benton, Yuyang Shi, Arnaud Doucet",
    "Alpha-divergence Variational Inference Meets Importance Weighted Auto-Encoders: "
    "Methodology and Asymptotics",
    {"journal": "Journal of Machine Learning Research", "volume": "24"}
    | {"number": "243", "pages": "1--83"},
    "2210.06226",
)
NOWOZIN = Paper(
    "Nowozin 2018",
    "Sebastian Nowozin",
    "Debiasing Evidence Approximations: On Importance-weighted Autoencoders and Jackknife "
    "Variational Inference",
    _ICLR,
)
WILLIAMS = Paper(
    "Williams 1992",
    "Ronald J. Williams",
    "Simple Statistical Gradient-Following Algorithms for Connectionist Reinforcement Learning",
    {"journal": "Machine Learning", "volume": "8", "pages": "229--256"}
    | {"doi": "10.1007/BF00992696"},
)
MNIH = Paper(
    "Mnih and Rezende 2016",
    "Andriy Mnih, Danilo J. Rezende",
    "Variational Inference for Monte Carlo Objectives",
    _ICML | {"pages": "2188--2196"},
    "1602.06725",
)
LIEVIN = Paper(
    "Liévin et al. 2020",
    "Valentin Liévin, Andrea Dittadi, Anders Christensen, Ole Winther",
    "Optimal Variance Control of the Score-Function Gradient Estimator for "
    "Importance-Weighted Bounds",
    _NEURIPS | {"volume": "33", "pages": "16591--16602"},
    "2008.01998",
)
RICHTER = Paper(
    "Richter et al. 2020",
    "Lorenz Richter, Ayman Boustati, Nikolas Nüsken, Francisco J. R. Ruiz, Ömer Deniz Akyildiz",
    "VarGrad: A Low-Variance Gradient Estimator for Variational Inference",
    _NEURIPS | {"volume": "33", "pages": "13481--13492"},
)
BURRONI = Paper(
    "Burroni et al. 2023",
    "Javier Burroni, Kenta Takatsu, Justin Domke, Daniel Sheldon",
    "U-Statistics for Importance-Weighted Variational Inference",
    {"journal": "Transactions on Machine Learning Research"},
    "2302.13918",
)
DAUDEL_VIMCO = Paper(
    "Daudel et al. 2026",
    "Kamélia Daudel, Minh-Ngoc Tran, Cheng Zhang",
    "Importance Weighted Variational Inference without the Reparameterization Trick",
    {"journal": "arXiv preprint"},
    "2602.01412",
)
MASRANI = Paper(
    "Masrani et al. 2019",
    "Vaden Masrani, Tuan Anh Le, Frank Wood",
    "The Thermodynamic Variational Objective",
    _NEURIPS | {"volume": "32"},
    "1907.00031",
)
GREGOR = Paper(
    "Mnih and Gregor 2014",
    "Andriy Mnih, Karol Gregor",
    "Neural Variational Inference and Learning in Belief Networks",
    _ICML,
    "1402.0030",
)
BENGIO = Paper(
    "Bengio et al. 2013",
    "Yoshua Bengio, Nicholas Léonard, Aaron Courville",
    "Estimating or Propagating Gradients Through Stochastic Neurons for Conditional Computation",
    {"journal": "arXiv preprint"},
    "1308.3432",
)
JANG = Paper(
    "Jang et al. 2017",
    "Eric Jang, Shixiang Gu, Ben Poole",
    "Categorical Reparameterization with Gumbel-Softmax",
    _ICLR,
    "1611.01144",
)
LIU = Paper(
    "Liu et al. 2023",
    "Liyuan Liu, Chengyu Dong, Xiaodong Liu, Bin Yu, Jianfeng Gao",
    "Bridging Discrete and Backpropagation: Straight-Through and Beyond",
    {"journal": "arXiv preprint"},
    "2304.08612",
)
DONG = Paper(
    "Dong et al. 2020",
    "Zhe Dong, Andriy Mnih, George Tucker",
    "DisARM: An Antithetic Gradient Estimator for Binary Latent Variables",
    _NEURIPS | {"volume": "33", "pages": "18637--18647"},
    "2006.10680",
)
DIMITRIEV = Paper(
    "Dimitriev and Zhou 2021",
    "Alek Dimitriev, Mingyuan Zhou",
    "ARMS: Antithetic-REINFORCE-Multi-Sample Gradient for Binary Variables",
    _ICML,
    "2105.14141",
)
