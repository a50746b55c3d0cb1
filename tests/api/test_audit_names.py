"""What `snrbench.audit` says that a loss is: its objective, its slips and its value."""

import math
import re
from functools import partial

import losses
import pytest
import torch
from helpers import slow
from hypothesis import example, given, settings
from hypothesis import strategies as st
from losses import small
from torch import nn
from torch.distributions import Bernoulli, Normal, OneHotCategorical

import snrbench
from snrbench import UserError
from snrbench.measurement.audit.slips import SLIPS


def audited(loss, *asked, rows=5, **options):
    return snrbench.audit(*small(rows=rows), loss, *asked, **options)


def fitted(found):
    return [found[k].item() for k in ("fitted_M", "fitted_K", "fitted_kl_weight", "scale")]


def verdicts(found):
    return found.verdict.sel(part=["theta", "phi"]).values.tolist()


@pytest.mark.parametrize(
    ("loss", "numbers", "said"),
    [
        (losses.textbook, [1, 1, 1, 5], "This is the ELBO, summed over the rows. It is right."),
        (losses.elbo, [8, 1, 1, 1], "the ELBO from 8 samples"),
        (losses.per_pixel, [1, 8, 1, 1 / 6], "iwae with K = 8, divided by the 6 features"),
        (losses.miwae, [2, 8, 1, 1], "iwae with M = 2 and K = 8"),
        (partial(losses.weighted_iwae, weight=1), [1, 8, 1, 1], "iwae with K = 8"),
        (partial(snrbench.loss, estimator="vimco", M=3, K=4), [3, 4, 1, 1], "This is vimco"),
        (partial(snrbench.loss, estimator="vargrad", K=4), [4, 1, 1, 1], "by vargrad"),
    ],
)
def test_a_right_loss_is_named_from_a_few_gradients(loss, numbers, said):
    found = audited(loss)
    assert fitted(found) == pytest.approx(numbers)
    assert set(found.verdict.values) == {"unbiased"} and found.replicates <= 40
    assert said in str(found) and "taken on trust" in str(found)
    assert found.value_verdict == "unbiased" and abs(found.offset) < 1e-4


@settings(max_examples=8)
@given(st.floats(0.02, 20), st.floats(0.01, 100), st.sampled_from([1, 8]), st.floats(-3, 3))
@example(16, 1, 8, 0)
def test_the_weight_the_scale_and_the_constant_are_fitted_together(weight, scale, K, constant):
    def loss(model, x):
        mean = (
            losses.weighted_iwae(model, x, weight)
            if K > 1
            else losses.textbook(model, x, weight) / 5
        )
        return scale * (mean + constant)

    found = audited(loss, replicates=200)
    assert fitted(found) == pytest.approx([1, K, weight, scale], 6e-3)
    assert found.offset == pytest.approx(constant, abs=0.02)


def test_a_kl_weight_is_explained_and_may_be_declared():
    found = audited(losses.kl_averaged)
    assert verdicts(found) == ["unbiased", "biased"]
    assert "a KL weight of 0.5" in str(found) and "averaged over your 2 latent units" in str(found)
    advised = float(re.search(r"pass kl_weight=([\d.]+)\.", str(found))[1])
    assert verdicts(audited(losses.kl_averaged, kl_weight=advised)) == ["unbiased"] * 2
    assert verdicts(audited(losses.textbook, kl_weight=0.5)) == ["unbiased", "biased"]


def test_swapped_axes_are_named():
    found = audited(losses.M_and_K_swapped, 8)
    assert fitted(found)[:2] == [8, 2] and verdicts(found) == ["biased"] * 2
    assert "iwae with M = 8 and K = 2" in str(found) and "axes may be swapped" in str(found)


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        *(
            (name, losses.SLIPPED[name]) if i % 3 == 0 else slow(name, losses.SLIPPED[name])
            for i, name in enumerate(SLIPS)
        ),
        slow("variance_as_scale", losses.variance_as_deviation),
    ],
)
def test_each_slip_is_named_alone_with_its_line(name, loss):
    found = audited(loss, replicates=200)
    assert set(found.slip.values) - {""} == {name} and "biased" in verdicts(found)
    assert SLIPS[name].mend in str(found) and "It is right" not in str(found)


def decayed(model, x):
    return losses.textbook(model, x) + model.decoder[0].weight.square().sum()


def softened(model, x):
    error, kl = losses.terms(model, x)
    return error.sqrt().sum() + kl.sum()


@pytest.mark.parametrize(
    ("loss", "said"),
    [
        slow(losses.free_bits, "φ .* the KL's closed form"),
        slow(decayed, r"in decoder.0.weight\. .* or a penalty"),
        slow(softened, "likelihood's term differs"),
    ],
)
def test_an_unknown_fault_gets_no_name_but_its_term_and_tensors(loss, said):
    found = audited(loss, replicates=2000)
    assert set(found.slip.values) == {""} and "biased" in verdicts(found)
    assert re.search(said, str(found)), found


@pytest.mark.slow
def test_doubling_a_loss_leaves_its_bias_as_it_is():
    once, twice = (audited(lambda m, x, c=c: c * decayed(m, x), replicates=400) for c in (1, 2))
    assert twice.bias.values == pytest.approx(once.bias.values, abs=0.02)
    assert twice.scale.item() == pytest.approx(2 * once.scale.item(), 0.02)


def test_the_value_is_reported_apart_from_the_verdict():
    found = audited(losses.without_log_K)
    assert found.offset == pytest.approx(-math.log(8), abs=1e-4) and "log 8 above" in str(found)
    surrogate = audited(losses.surrogate)
    assert surrogate.offset < 0 and "surrogate" in str(surrogate)
    for one in (found, surrogate):
        assert (verdicts(one), one.value_verdict) == (["unbiased"] * 2, "biased")


@pytest.mark.parametrize(
    ("score", "K", "verdict", "said"),
    [
        (lambda m, x: -losses.summed(m, x).item(), None, "unbiased", "Its value is L_8"),
        (losses.without_log_K, 8, "biased", "It lacks −log 8"),
        slow(losses.batch_inside_the_log, None, "biased", "summed inside the log"),
        slow(losses.elbo, 8, "biased", "nats a row lower"),
    ],
)
def test_a_function_with_no_gradient_is_judged_by_its_value(score, K, verdict, said):
    found = audited(torch.no_grad()(score), K)
    assert found.verdict.item() == verdict
    assert "no gradient" in str(found) and said in str(found)


def test_theta_and_phi_may_have_their_own_targets_and_losses():
    piwae = partial(snrbench.loss, estimator="piwae", M=2, K=4)
    for asked in (None, (8, 4)):
        found = audited(piwae, asked)
        assert set(found.verdict.values) == {"unbiased"}
        assert found.part_K.sel(part=["theta", "phi"]).values.tolist() == [8, 4]
    assert verdicts(audited(piwae, 4)) == ["biased", "unbiased"]
    pair = losses.stl, losses.squared_weights_for_theta  # each is wrong for the other role
    assert set(audited(pair, 8).verdict.values) == {"unbiased"}
    with pytest.raises(UserError, match="as a pair"):
        audited(piwae, (8, 4, 2))


def test_dropout_does_not_hide_what_a_loss_is():
    model, x = small()
    for network in (model.encoder, model.decoder):
        network.insert(2, nn.Dropout(0.3))
    assert "It is right" in str(snrbench.audit(model, x, losses.textbook))
    assert (
        snrbench.audit(model, x, losses.no_path, replicates=200).slip.sel(part="phi") == "no_path"
    )


@pytest.mark.slow
def test_noise_that_cannot_be_seen_still_gives_the_objective():
    found = audited(partial(losses.numpy_noise, weight=4), rows=50, replicates=400)
    assert verdicts(found)[1] == "biased"
    assert fitted(found) == pytest.approx([1, 1, 4, 50], 0.15)


@pytest.mark.slow
def test_an_unresolved_audit_leads_with_the_doubt_and_its_advice_works():
    noisy = partial(audited, losses.numpy_noise, rows=50)
    found = noisy(replicates=200, tolerance=0.05)
    assert str(found).startswith("The bias of") and "It is right" not in str(found)
    advised = max(map(int, re.findall(r"replicates=([\d_]+)", str(found))))
    assert verdicts(noisy(replicates=advised, tolerance=0.05)) == ["unbiased"] * 2
    hopeless = noisy(replicates=200, tolerance=0.001)
    assert "No feasible number" in str(hopeless) and "replicates=" not in str(hopeless)


class TwoLatents(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(6, 5), nn.Linear(5, 6)

    def q(self, x):
        first, second = self.encoder(x).split([2, 3], -1)
        return Normal(first, 0.5), Normal(second, 0.7)

    def p_z(self, x):
        return Normal(0.0, 1.0), Normal(0.0, 2.0)

    def p_x(self, x, z):
        return Bernoulli(logits=self.decoder(torch.cat(z, -1)))


def test_latents_that_are_drawn_apart():
    def loss(model, x):
        z = [q.rsample((4,)) for q in model.q(x)]
        pairs = zip(model.q(x), model.p_z(x), z, strict=True)
        kl = sum((q.log_prob(one) - p.log_prob(one)).sum(-1) for q, p, one in pairs)
        return -losses.bound(model.p_x(x, z).log_prob(x).sum(-1) - kl).mean()

    assert "iwae with K = 4, averaged over the rows. It is right" in str(
        snrbench.audit(*small(kind=TwoLatents), loss)
    )


@pytest.mark.parametrize("kind", [Bernoulli, OneHotCategorical])
def test_a_score_function_loss_is_followed_through_its_discrete_draws(kind):
    class Discrete(TwoLatents):
        def q(self, x):
            return kind(logits=self.encoder(x))

        def p_z(self, x):
            return kind(logits=torch.zeros(5))

        def p_x(self, x, z):
            return Bernoulli(logits=self.decoder(z))

    def loss(model, x):
        z = (q := model.q(x)).sample((3,))
        log_q, prior = (one.log_prob(z).reshape(3, len(x), -1).sum(-1) for one in (q, model.p_z(x)))
        log_w = model.p_x(x, z).log_prob(x).sum(-1) + prior - log_q
        return -(log_w + log_w.detach() * (log_q - log_q.detach())).mean()

    assert "from 3 samples, by reinforce" in str(snrbench.audit(*small(kind=Discrete), loss))
