"""A training step of Burda's VAE in Pyro."""

from unittest.mock import patch

import pyro
import torch
from pyro import distributions as dist
from pyro.infer import SVI, RenyiELBO
from torch import Tensor

from benchmarks.modules import module_for
from benchmarks.problems import BATCH, BURDA, RATE, burda, checked_noise
from benchmarks.race import Work
from snrbench.backends import load_backend
from snrbench.backends.protocol import ADAM_EPSILON


def with_pyro(device: str, K: int, steps: int) -> Work:
    """Vectorised, with validation off."""
    problem = burda()
    x = load_backend("torch", device, "float32").tensor(problem.x)
    module = module_for(problem, x.device)
    pyro.clear_param_store()
    pyro.enable_validation(False)

    def model(x: Tensor) -> None:
        pyro.module("decoder", module.decoder)
        with pyro.plate("points", BATCH):
            z = pyro.sample("z", dist.Normal(x.new_zeros(BURDA.latent), 1).to_event(1))
            pyro.sample("x", dist.Bernoulli(logits=module.logits(z)).to_event(1), obs=x)

    def guide(x: Tensor) -> None:
        pyro.module("encoder", module.encoder)
        loc, log_scale = module.posterior(x)
        with pyro.plate("points", BATCH):
            pyro.sample("z", dist.Normal(loc, log_scale.exp()).to_event(1))

    bound = RenyiELBO(alpha=0, num_particles=K, max_plate_nesting=1, vectorize_particles=True)
    adam = pyro.optim.Adam({"lr": RATE, "eps": ADAM_EPSILON})
    svi, eps = SVI(model, guide, adam, bound), torch.tensor(checked_noise(K), device=x.device)
    with patch("torch.distributions.normal._standard_normal", lambda shape, **_: eps.view(shape)):
        svi.step(x)
    parameters = map(module.get_parameter, BURDA.shapes)
    moments = [-adam.optim_objs[p].state[p]["exp_avg"].flatten() for p in parameters]
    return Work(
        lambda: [svi.step(x) for _ in range(steps)], steps, torch.cat(moments).cpu().numpy()
    )
