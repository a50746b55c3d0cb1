"""`snrbench.loss` in PyTorch: its gradient, its value, and the loops that it goes into."""

import copy
import gc
import math
import subprocess
import sys
import weakref
from functools import partial

import losses
import numpy as np
import own_models
import pytest
import torch
from helpers import ALL, ROOT, SCORED, assert_close, borrowed
from losses import Vae, small
from torch import nn
from torch.distributions import Normal

import snrbench
from snrbench import UserError
from snrbench.backends import backend_beside
from snrbench.backends.given import batch_data, given_estimators

M, K = 2, 3


def flat(model):
    return torch.cat([one.grad.flatten() for one in model.parameters()])


def gradient(loss, model, x, seed=0):
    torch.manual_seed(seed)
    model.zero_grad()
    loss(model, x).backward()
    return flat(model)


def assert_is_the_pipelines(model, x, estimator):
    """On the same noise, against the gradient that a job trains with and measures."""
    found = gradient(partial(snrbench.loss, estimator=estimator, M=M, K=K), model, x)
    backend, data = backend_beside(model, x), batch_data(x)
    with borrowed(backend, model, data) as (_, own):
        kept = {name: np.arange(math.prod(shape)) for name, shape in own.shapes.items()}
        chosen = given_estimators(backend, [estimator])
        sampler = backend.sampler(own, own.start(0), chosen, M, K, kept)
        torch.manual_seed(0)
        eps = torch.randn(1, len(data.train), M * K, own.noise_units, dtype=torch.float64)
        block = sampler.gradients(backend.tensor(data.train), [(slice(0, None), eps)])
    groups = len(data.train) - block.short.item() / M
    assert_close(-found.numpy(), block.gradients[0, 0] / groups, 1e-9)


def in_double(kind):
    torch.manual_seed(3)
    return kind().double(), torch.randn(4, 3, dtype=torch.float64)


class Tied(own_models.Linear):
    """Both densities reach A, and the prior is far from q, so that weights round to zero."""

    def log_joint(self, x, z):
        return super().log_joint(x, z) - 300 * (z @ self.A).square().sum(1)


def only_phi(log_w):
    return 0, log_w.softmax(-1) ** 2, 0.1


@snrbench.estimator(surrogate=True)
def antithetic(draw):
    return sum(draw.log_weights(sign * draw.noise).total.logsumexp(-1) for sign in (1, -1)) / 2


@snrbench.estimator(surrogate=True)
def by_role(draw):
    log_w = draw.log_weights()
    return log_w.total.logsumexp(-1), log_w.path.mean(-1) * draw.x[:, :1]


@pytest.mark.parametrize(
    ("kind", "estimators"),
    [
        (own_models.Layered, [*ALL, only_phi, antithetic, by_role]),
        (own_models.Switched, SCORED),
        (own_models.Walled, ["iwae", "dreg", "piwae", "vimco", "u_dreg", "nvil"]),
        (Tied, ["iwae", "dreg", "piwae", "rws", only_phi]),
    ],
)
def test_its_gradient_is_the_pipelines(kind, estimators):
    model, x = in_double(kind)
    for estimator in estimators:
        assert_is_the_pipelines(model, x, estimator)


def test_it_is_the_pipelines_under_batch_normalisation_which_moves_once():
    model, x = small()
    model.decoder.insert(1, nn.BatchNorm1d(8))
    for count, estimator in enumerate(["iwae", "piwae", "stl"], 1):
        assert_is_the_pipelines(model.double(), x.double(), estimator)
        assert model.decoder[1].num_batches_tracked == count
    with pytest.raises(UserError, match=r"dreg can't run.*batch normalisation"):
        snrbench.loss(model, x)
    assert snrbench.loss(model.eval(), x).isfinite()


def test_its_value_is_minus_the_estimators_bound():
    model, x = in_double(own_models.Linear)
    torch.manual_seed(0)
    q = model.q(x)
    z = q.loc + q.scale * torch.randn(4, M * K, 3, dtype=torch.float64).transpose(0, 1)
    log_p = torch.stack([model.log_joint(x, one) for one in z])
    log_w = (log_p - q.log_prob(z).sum(-1)).view(M, K, 4).transpose(0, 1)
    tight, elbo = losses.bound(log_w).mean(), log_w.mean()
    left_out = torch.stack([losses.bound(log_w[torch.arange(K) != k]) for k in range(K)]).mean()
    expected = dict.fromkeys(["iwae", "dreg", "stl", "vimco", only_phi, antithetic], tight) | {
        "vae": elbo,
        "ciwae:0.3": 0.3 * elbo + 0.7 * tight,
        "piwae": losses.bound(log_w.flatten(0, 1)).mean(),
        "vr_dreg:0.3": losses.bound(0.7 * log_w).mean() / 0.7,
        "jvi": K * tight - (K - 1) * left_out,
    }
    for estimator, bound in expected.items():
        for mode in (torch.enable_grad, torch.inference_mode):
            torch.manual_seed(0)
            with mode():
                found = snrbench.loss(model, x, estimator, M, K)
            assert found.item() == pytest.approx(-bound.item(), 1e-12), estimator


@pytest.mark.parametrize("label", ALL)
def test_its_value_is_the_bound_that_theta_climbs(label):
    """So a new estimator whose entry names the wrong bound fails here."""
    # One group leaves u_iwae nothing to regroup. tvo's gradient has a correction of order 1/K.
    groups, samples = (1 if label.startswith("u_") else M), (200 if label.startswith("tvo") else K)
    model, x = in_double(own_models.Linear)
    call = partial(snrbench.loss, estimator=label, M=groups, K=samples)
    gradient(call, model, x)
    values = []
    for step in (1e-6, -2e-6):
        model.mu.data[0] += step
        torch.manual_seed(0)
        values.append(call(model, x).item())
    allowed = 2 / samples if label.startswith("tvo") else 1e-6
    assert (values[0] - values[1]) / 2e-6 == pytest.approx(model.mu.grad[0].item(), allowed)


def test_it_checks_once_and_keeps_no_model_alive():
    model, x = small()
    first, calls = gradient(snrbench.loss, model, x), []
    hook = model.encoder.register_forward_hook(lambda *_: calls.append(1))
    assert torch.equal(gradient(snrbench.loss, model, x), first)
    snrbench.loss(model, x[:2], "iwae", K=2)
    assert len(calls) == 2
    hook.remove()
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


class Labelled(nn.Module):
    """Has a latent for each step of a sequence, however long."""

    def __init__(self):
        super().__init__()
        self.shift, self.mean = nn.Embedding(3, 1), nn.Parameter(torch.zeros(()))

    def q(self, batch):
        return Normal(batch[0] + self.shift(batch[1]), 1.0)

    def log_joint(self, batch, z):
        return (Normal(self.mean, 1.0).log_prob(z) + Normal(z, 1.0).log_prob(batch[0])).sum(1)


def test_a_loaders_batch_keeps_its_dtypes_its_graph_and_any_length():
    model = Labelled()
    for length in (2, 5, 1):
        values = torch.randn(4, length, requires_grad=True)
        snrbench.loss(model, [values, torch.arange(4) % 3], "iwae").backward()
        assert values.grad.abs().min() > 0
    assert snrbench.loss(model, (np.ones((4, 2)), np.arange(4) % 3)).dtype == torch.float32


@pytest.mark.parametrize("estimator", ["iwae", "dreg", "piwae"])
def test_under_autocast(estimator):
    loss, (model, x) = partial(snrbench.loss, estimator=estimator, M=2), small()
    low = gradient(torch.autocast("cpu", torch.bfloat16)(loss), model, x)
    exact = gradient(loss, model, x)
    assert 1e-4 < (low - exact).norm() / exact.norm() < 0.05


def test_any_optimiser_trains_with_it():
    for make in (partial(torch.optim.SGD, lr=0.05), partial(torch.optim.LBFGS, max_iter=2)):
        model, x = small()
        optimiser = make(model.parameters())

        def closure(model=model, x=x):
            gradient(snrbench.loss, model, x)
            return snrbench.loss(model, x, K=200)

        values = [optimiser.step(closure).item() for _ in range(15)]
        assert values[-1] < values[0] - 0.5


@pytest.mark.slow
def test_under_torch_compile(monkeypatch):
    # The compiler turns validation off for good, and other tests need it.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    model, x = small()
    exact = gradient(snrbench.loss, copy.deepcopy(model), x)
    step = torch.compile(lambda model, x: snrbench.loss(model, x, "dreg"), backend="aot_eager")
    assert torch.equal(gradient(step, model, x), exact)
    assert torch.equal(gradient(snrbench.loss, torch.compile(model), x), exact)
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    model = copy.deepcopy(model)
    model.log_joint = torch.compile(model.log_joint, backend=backend)
    torch.testing.assert_close(gradient(step, model, x), exact)
    assert len(compiled) == 1


class Forwarding(Vae):
    def forward(self, x):
        return snrbench.loss(self, x)


def _rank(rank, path):
    torch.distributed.init_process_group("gloo", f"file://{path}", world_size=2, rank=rank)
    model, x = small(kind=Forwarding, rows=6)
    halves = [gradient(snrbench.loss, copy.deepcopy(model), x[i::2], i) for i in range(2)]
    for options in ({}, {"find_unused_parameters": True}):
        parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(model), **options)
        for loss in (snrbench.loss, lambda model, x: model(x), snrbench.loss):
            torch.testing.assert_close(gradient(loss, parallel, x[rank::2], rank), sum(halves) / 2)
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes_average_their_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(_rank, (tmp_path / "store",), nprocs=2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_in_a_lightning_module(tmp_path):
    import lightning

    class Module(Vae, lightning.LightningModule):
        def training_step(self, batch):
            self.log_dict(monitor.step(batch[0]))
            return snrbench.loss(self, batch[0])

        def validation_step(self, batch):
            scores.append(snrbench.loss(self, batch[0], K=200).item())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.02)

    (model, x), scores = small(kind=Module, rows=20), []
    monitor = snrbench.Monitor(model, every=10, replicates=20)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), 20)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=20, default_root_dir=tmp_path, **quiet
    )
    trainer.fit(model, loader, loader)
    assert scores[-1] < scores[0] - 0.3
    assert monitor.history().step.values.tolist() == [0, 10]


@pytest.mark.slow
def test_it_imports_no_workflow_or_storage_library():
    code = (
        "import sys, snrbench, losses\n"
        "snrbench.loss(*losses.small()).backward()\n"
        "assert not {'snakemake', 'pydantic', 'netCDF4', 'xarray', 'pyro'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests").returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "dregg"}, "Did you mean 'dreg'"),
        ({"estimator": ["iwae"]}, "one name or function"),
        ({"estimator": "vimco", "K": 1}, "needs K ≥ 2"),
        ({"K": 0}, "K must be a whole number"),
        ({"M": 1.5}, "M must be a whole number"),
        ({"x": torch.zeros(0, 6)}, "a row for each point"),
        ({"x": torch.rand(5, 6)}, "outside its domain"),
    ],
)
def test_bad_input_is_named(options, message):
    model, x = small()
    with pytest.raises(UserError, match=message):
        snrbench.loss(model, **{"x": x} | options)


class Annealed(Vae):
    kind = "relaxed"

    def q(self, x):
        logits = self.encoder(x)[:, :2]
        if self.kind == "box":
            return torch.distributions.Uniform(logits, logits + 1)
        if self.kind == "hard":
            return torch.distributions.OneHotCategorical(logits=logits)
        return torch.distributions.RelaxedOneHotCategorical(torch.tensor(1.0), logits=logits)


def test_the_kind_of_q_is_read_in_each_call():
    model, x = small(kind=Annealed)
    first = gradient(snrbench.loss, model, x)
    for model.kind, message in {"box": "moves the edge", "hard": "discrete latents"}.items():
        for _ in range(2):
            with pytest.raises(UserError, match=message):
                snrbench.loss(model, x)
    scored = partial(snrbench.loss, estimator="vimco")
    assert torch.equal(gradient(scored, model, x), gradient(scored, copy.deepcopy(model), x))
    model.kind = "relaxed"
    assert torch.equal(gradient(snrbench.loss, model, x), first)


def test_a_layer_that_is_added_later_is_noticed():
    model, x = small()
    snrbench.loss(model, x)
    model.decoder[1] = nn.BatchNorm1d(8, affine=False)
    with pytest.raises(UserError, match="batch normalisation"):
        snrbench.loss(model, x)


def test_a_backward_pass_within_the_models_own_is_refused_and_writes_no_gradient():
    class Recomputed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.z = z.detach().requires_grad_()
            return model.decoder(z)

        @staticmethod
        @torch.enable_grad()
        def backward(ctx, slope):
            model.decoder(ctx.z).backward(slope)
            return ctx.z.grad

    model, x = small()
    model.log_likelihood = lambda x, z: -(Recomputed.apply(z) - x).square().sum(1)
    with pytest.raises(UserError, match=r"our gradient of decoder\.0\.bias"):
        snrbench.measure(model, x)
    assert all(one.grad is None for one in model.parameters())


def test_the_first_batch_with_a_missing_value_is_checked():
    class Late(own_models.Linear):
        def q(self, x):
            return super().q(x.nan_to_num())

        def log_joint(self, x, z):
            return -(z + self.mu - x).square().nansum(1)

    model, x = in_double(Late)
    snrbench.loss(model, x)
    x[2, 1] = math.nan
    with pytest.raises(UserError, match="masking afterwards is too late"):
        snrbench.loss(model, x)


def test_nvil_keeps_its_baseline_when_k_or_the_mode_changes():
    def noise(K):
        with torch.no_grad():  # the baseline's mean starts at zero, far from L_K
            model.decoder[2].bias.fill_(-10)
        return gradient(partial(snrbench.loss, estimator="nvil", K=K), model, x)[:92].norm()

    model, x = small(rows=200)
    x[:] = x[0]
    unfitted = noise(4)
    for _ in range(5):
        noise(4)
    model.eval()
    assert noise(5) < unfitted / 5


class Captioned(Vae):
    def q(self, batch):
        assert batch["split"] == "train" and isinstance(batch["caption"], list)
        return super().q(batch["image"])

    def log_joint(self, batch, z):
        lengths = torch.tensor([*map(len, batch["caption"])])
        return super().log_joint(batch["image"], z) + lengths


def test_text_in_a_batch_reaches_the_model_with_its_row():
    (model, x), (plain, _) = small(kind=Captioned), small()
    rows = [{"image": one, "caption": "a" * i} for i, one in enumerate(x)]
    batch = next(iter(torch.utils.data.DataLoader(rows, 5))) | {"split": "train"}
    for estimator in ("dreg", "nvil"):
        loss, found = partial(snrbench.loss, estimator=estimator), []
        for pair in ((model, batch), (plain, x)):
            torch.manual_seed(0)
            found.append(loss(*pair).item())
        assert found[0] == pytest.approx(found[1] - 2)
    measure = partial(snrbench.measure, K=2, replicates=20, reference_K=None)
    assert measure(model, batch).bound.item() == pytest.approx(measure(plain, x).bound.item() + 2)


@pytest.mark.slow
def test_measure_reads_a_loaders_list_as_loss_does():
    class Masked(Vae):
        def q(self, batch):
            return super().q(batch[0] * batch[-1])

        def log_joint(self, batch, z):
            return super().log_joint(batch[0], z)

    (model, x), (plain, _) = small(kind=Masked), small()
    measure = partial(snrbench.measure, K=2, replicates=20, reference_K=None)
    for batch in ([x, torch.ones_like(x)], [x]):
        assert_close(measure(model, batch).grad_mean.values, measure(plain, x).grad_mean.values)
