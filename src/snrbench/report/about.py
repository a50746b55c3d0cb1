"""An experiment's model and data, in words."""

from collections.abc import Mapping
from typing import Any

from snrbench.report.words import counted

_DATA = {
    "digits": "scikit-learn's 8×8 handwritten digits",
    "mnist": "MNIST",
    "mnist-fixed": "MNIST with fixed binary pixels",
    "fashion-mnist": "Fashion-MNIST",
    "omniglot": "Omniglot",
    "none": "no data",
    "snrbench.suite.points:tumours": "scikit-learn's breast cancer data, half of it missing",
    "snrbench.suite.points:answers": "simulated answers to 12 questions",
}
_MODELS = {
    "snrbench.suite.models:Miwae": "A VAE for incomplete rows (MIWAE)",
    "snrbench.suite.models:ItemResponse": "An item-response model",
}


def described(model: Mapping[str, Any], data: Mapping[str, Any] | None) -> str:
    """From the config's two sections."""
    name, data = model["name"], data or {"name": "digits"}
    if name in ("gaussian", "gmm"):
        what = (
            f"A mixture of {model['components']} Gaussians in the plane"
            if name == "gmm"
            else f"The paper's Gaussian model in {counted(model['dim'], 'dimension')}"
        )
        return (
            f"{what}, on {counted(model['points'], 'point')} drawn from it. Its parameters start "
            f"about {model['offset']:g} from their best values, and its log p(x) is known exactly."
        )
    what = _MODELS.get(name, f"Your {'Pyro ' * ('guide' in model)}model {name}")
    if name == "vae":
        sizes = "and ".join(f"{model[key]} " for key in ("latent", "top_latent") if model.get(key))
        likelihood = model.get("likelihood", "bernoulli").title()
        what = f"A VAE with {sizes}Gaussian latents and a {likelihood} likelihood"
    elif name == "sbn":
        what = f"A belief network with {' and '.join(map(str, model['layers']))} binary latents"
    elif name == "categorical":
        latents, classes = model.get("latent", 20), model.get("classes", 10)
        what = f"A VAE with {latents} categorical latents of {classes} classes"
    return f"{what}, on {_DATA.get(data['name']) or data.get('path') or data['name']}."
