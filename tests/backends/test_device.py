"""What a GPU relies on, as far as a CPU can show it. test_pretend_device.py has more."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import count

import losses
import numpy as np
import own_models
import pytest
import torch
from helpers import (
    EVERY_MODEL,
    MODELS,
    Checkpoint,
    Evaluator,
    Recipe,
    Replicates,
    assert_close,
    batch_data,
    borrowed,
    checkpoint_dataset,
    data_for,
    gradients,
    own_problem,
    parsed,
    problem_for,
    saved_when,
    shared_noise,
    train,
)
from hypothesis import given
from hypothesis import strategies as st

import snrbench
from snrbench import UserError
from snrbench.backends.devices import device_block_bytes
from snrbench.backends.torch import device
from snrbench.backends.torch.gradients.trainer import TorchTrainer
from snrbench.training import queue


def hold_at_most(backend, monkeypatch, samples):
    """Make the device run out of memory on a larger block. Gives the sizes that were tried."""
    cut, tried = backend.cut, []

    def limited(flat, start, shape):
        tried.append(np.prod(shape[:3]))
        if tried[-1] > samples:
            arguments = (None, None) if backend.name == "tfp" else ()
            raise backend.memory_error(*arguments, "planted")
        return cut(flat, start, shape)

    monkeypatch.setattr(backend, "cut", limited)
    return tried


@pytest.mark.parametrize("samples", [40, 12, 4], ids=["replicates", "points", "samples"])
def test_a_block_halves_until_it_fits_and_the_result_stays(backend, eager, monkeypatch, samples):
    problem, labels, told = problem_for(MODELS["gaussian"], 2), ["iwae"], []
    expected = gradients(backend, problem, labels, 2, 4, 3)["iwae"]
    tried = hold_at_most(backend, monkeypatch, samples)
    blocks = Replicates(problem, shared_noise(backend), parsed(labels), 2, 4).blocks(
        0, 3, told.append
    )
    assert_close(np.concatenate([block.gradients[:, 0] for block in blocks]), expected)
    assert tried[0] == 48
    assert samples / 4 < max(size for size in tried if size <= samples)
    assert sum(told) == 3 * 2


def test_scoring_halves_too(torch64, monkeypatch):
    problem = problem_for(EVERY_MODEL["deep"])

    def scores():
        evaluator, given = Evaluator(torch64, problem.model, 0), (problem.parameters, problem.x)
        return *evaluator.score(*given, 64), evaluator.posterior_means(*given)

    expected = scores()
    hold_at_most(torch64, monkeypatch, 20)
    for actual, whole in zip(scores(), expected, strict=True):
        assert_close(actual, whole)


def test_memory_that_runs_out_inside_a_users_model_halves_the_block(torch64):
    class Limited(own_models.Linear):
        most_rows = np.inf

        def log_joint(self, x, z):
            if len(x) > self.most_rows:
                raise torch.OutOfMemoryError("planted")
            return super().log_joint(x, z)

    problem = own_problem(torch64, Limited)
    expected = gradients(torch64, problem, ["dreg"], 2, 4)["dreg"]
    Limited.most_rows = 10
    assert_close(gradients(torch64, problem, ["dreg"], 2, 4)["dreg"], expected)


def test_what_can_never_fit_says_so(torch64, monkeypatch):
    problem = problem_for(MODELS["gaussian"])
    hold_at_most(torch64, monkeypatch, 0)
    with pytest.raises(UserError, match="even on one sample"):
        gradients(torch64, problem, ["iwae"], 2, 4)
    recipe, start = Recipe("iwae", 2, 4, 0.1, "burda", 5, 0), Checkpoint.start(problem.parameters)
    with pytest.raises(UserError, match="Lower batch_size"):
        train(torch64, problem.model, data_for(problem.model), recipe, start, 1)


@given(st.integers(8, 2**40))
def test_a_block_takes_a_share_of_the_free_memory(free):
    assert min(2**31, free / 8) <= device_block_bytes(free) <= free / 4


def long_run(backend, rate=0.01, start=None, run=train):
    model = MODELS["gaussian"]
    data = replace(data_for(model, 300), test=np.zeros((7, 3)))
    start = start or Checkpoint.start(model.initial(data.train, 0))
    return run(backend, model, data, Recipe("iwae", 1, 2, rate, "burda", 2, 0), start, 1)


def test_the_loop_sends_and_reads_many_steps_at_a_time(torch32, monkeypatch):
    calls = []
    for name in ("tensor", "read"):
        real = getattr(torch32, name)
        monkeypatch.setattr(
            torch32, name, lambda v, n=name, f=real: calls.append((n, len(v))) or f(v)
        )
    seldom = long_run(torch32)
    assert calls[:6] == [
        ("tensor", 128),
        ("tensor", 128),
        ("read", 128),
        ("tensor", 44),
        ("read", 128),
        ("read", 44),
    ]
    monkeypatch.setattr(queue, "STEPS_AT_ONCE", 1)
    assert checkpoint_dataset(long_run(torch32)).identical(checkpoint_dataset(seldom))


def test_a_run_resumed_between_two_reads_ends_as_an_unbroken_one(torch32):
    asked = count(1)
    end, saved = long_run(torch32, run=partial(saved_when, lambda: next(asked) == 71))
    ends = end, long_run(torch32, start=saved[0]), long_run(torch32)
    assert saved[0].state.step == 70
    assert all(checkpoint_dataset(end).identical(checkpoint_dataset(ends[2])) for end in ends)


@pytest.mark.parametrize("refuses", [False, True])
def test_divergence_between_two_reads_keeps_its_step(torch32, monkeypatch, refuses):
    step = TorchTrainer.step

    def failing(self, *given):
        if refuses and self._steps > 71:
            raise ValueError("a model that checks its parameters")
        if self._steps == 69:
            self._state["b"].fill_(np.nan)
        return step(self, *given)

    monkeypatch.setattr(TorchTrainer, "step", failing)
    assert long_run(torch32).diverged_step == 70


def test_tf32_is_off_while_pytorch_measures_and_then_as_it_was(torch64, request):
    class Watching(own_models.Linear):
        def q(self, x):
            seen.add(switches())
            return super().q(x)

    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.conv.fp32_precision

    seen = set()
    problem = own_problem(torch64, Watching)
    seen.clear()
    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    gradients(torch64, problem, ["iwae"], 1, 2)
    recipe, start = Recipe("iwae", 1, 2, 0.1, "burda", 5, 0), Checkpoint.start(problem.parameters)
    train(torch64, problem.model, data_for(MODELS["gaussian"]), recipe, start, 1)
    assert seen == {(False, "ieee")}
    assert switches() == (True, "tf32")


def test_tf32_is_off_in_tensorflow(tfp64):
    import tensorflow as tf

    assert not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts the threads in /proc")
def test_tensorflow_keeps_to_its_threads_and_grows_its_memory():
    code = """
import os, snrbench.backends.tfp
before = len(os.listdir("/proc/self/task"))
snrbench.backends.load_backend("tfp", "cpu", "float32").normals([], [0, 1])
print(len(os.listdir("/proc/self/task")) - before, os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
"""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    started, growth = subprocess.check_output(
        [sys.executable, "-c", code], env=clean | {"OMP_NUM_THREADS": "13"}
    ).split()
    assert 13 <= int(started) <= 13 + 3  # a few more only hand out the work
    assert growth == b"true"


def settings():
    backends = torch.backends
    switches = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    return [
        torch.get_float32_matmul_precision(),
        *(one.fp32_precision for one in switches),
        backends.cudnn.allow_tf32,
        backends.cudnn.benchmark,
        torch.are_deterministic_algorithms_enabled(),
        torch.utils.deterministic.fill_uninitialized_memory,
        torch.distributions.Distribution._validate_args,
        torch.get_num_threads(),
        np.geterr(),
    ]


@pytest.mark.slow
def test_a_python_call_ignores_the_callers_precision_and_leaves_every_setting(request):
    model, x = losses.small(kind=partial(losses.Vae, hidden=200), rows=64)
    measure = partial(snrbench.measure, model, x, K=2, replicates=4, reference_K=None, device="cpu")
    expected = measure()
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("medium")
    before = settings()
    assert measure().grad_mean.equals(expected.grad_mean)
    snrbench.loss(model, x)
    with device.deterministic_kernels():  # as a call on a GPU does
        assert torch.are_deterministic_algorithms_enabled()
    assert settings() == before


def test_the_models_check_has_tf32_off_and_an_evaluated_lstm_has_no_cudnn(torch32):
    seen = set()

    class Reading(losses.Vae):
        def q(self, x):
            seen.add((torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.enabled))
            return super().q(self.reader(x[None])[0][0])

    model, x = losses.small(kind=Reading)
    model.reader = torch.nn.LSTM(6, 6).eval()
    with borrowed(torch32, model, batch_data(x)):
        assert seen == {("ieee", False)}
    assert torch.backends.cudnn.enabled


def test_a_gpu_that_this_build_has_no_kernels_for_is_named(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", refuse)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    with pytest.raises(UserError, match=r"V100 \(sm_70\).*sm_75, sm_90.*set device to cpu"):
        device.check_kernels(torch.device("cuda"))


def test_a_python_call_keeps_tensorflow_on_the_cpu_and_leaves_its_tf32(tfp32, request):
    import tensorflow as tf
    from tensorflow.python.eager.context import context

    switches = tf.config.experimental
    switches.enable_tensor_float_32_execution(True)
    request.addfinalizer(lambda: switches.enable_tensor_float_32_execution(False))
    with type(tfp32)("cpu", "float32").preserved(tf.Module()):
        assert context().device_name.endswith("CPU:0")
        assert not switches.tensor_float_32_execution_enabled()
    assert not context().device_name and switches.tensor_float_32_execution_enabled()
