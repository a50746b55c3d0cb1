"""Config files as people type them: spellings, overrides, paths, limits and the editors' schema."""

import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from config_schema import SCHEMA, build
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from snakemake.cli import parse_config
from snakemake.settings.types import ConfigSettings

from snrbench.core import limits
from snrbench.core.errors import UserError
from snrbench.pipeline.config.files import read_yaml
from snrbench.pipeline.config.load import load_study, workflow_study
from snrbench.pipeline.grid import Grid

DEFAULT = Path("default.yaml")
TOY = "experiments:\n  toy:\n    model: gaussian\n"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DEFAULT.write_text("seed: 1\nexperiments: {a: {model: gaussian, snr: {M: 2}}, b: {model: gmm}}")


def planned(*texts, overrides=(), folder="."):
    """Through Snakemake's own reading and merging."""
    files = [Path(folder, f"{n}.yaml") for n in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text.encode())
    read = ConfigSettings(config=parse_config(overrides), configfiles=files)
    return workflow_study(read.overwrite_config, read.configfiles, DEFAULT).config


def toy(*lines):
    return TOY + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("form", "plain", "others"),
    [
        (
            "snr:\n      replicates: {}",
            "10000",
            ["1e4", "1.0E+4", "10_000", "10,000", "10 000", "10^4", "10**4", "10k", "010000"],
        ),
        ("train:\n      learning_rate: {}", "[0.05]", ["5e-2", ".05", "1/20", "5%", "'0.05'"]),
        ("snr:\n      K: {}", "[1, 8, 10]", ["[010, 1, 08, 1]", "10, 8, 1", "1,8,10", "1; 8; 10"]),
        (
            "snr:\n      estimators: {}",
            "[dreg, 'vr_iwae:alpha=0.4']",
            [
                "VR-IWAE:.40, DReG",
                "[vr iwae(α=0.4), dreg]",
                "[dreg, vr_iwae: alpha=0.4, dreg]",
                "[{vr_iwae: {alpha: 0.4}}, dreg]",
                "[{name: vr_iwae, alpha: 0.4}, dreg]",
            ],
        ),
        ("backends: {}", "[torch, tfp]", ["[TensorFlow, PyTorch]", "tfp,torch", "tf, torch, tfp"]),
        ("train: {{{}: 5}}", "batch_size", ["Batch-Size", "batchSize", "batch size"]),
        ("train: {{runs: {}}}", "[{K: 2}, {K: 4}]", ["[{K: 4}, {estimator: MIWAE, k: 2}, {K: 2}]"]),
        ("{}", "snr: {}", ["snr:", "SNR:\n      K:", "snr: {replicates: null}"]),
        ("{}", "", ["snr: null", "train: ~"]),
    ],
)
def test_spellings_mean_the_same(form, plain, others):
    expected = planned(toy(form.format(plain))).to_json()
    assert [planned(toy(form.format(one))).to_json() for one in others] == [expected] * len(others)


def test_a_sweep_is_a_list_like_any_other():
    form = TOY.replace("gaussian", "\n      name: gaussian\n      dim: {}")
    assert planned(form.format("20, 5, 2e1")) == planned(form.format("[5, 20]"))


def test_a_file_however_it_is_saved():
    text = toy("snr: {K: [1, 10]}")
    saved = [
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        json.dumps(yaml.safe_load(text), indent="\t"),
        "experiments: {toy: {<<: {model: gaussian, snr: {K: 5}}, snr: {K: [1, 10]}}}",
    ]
    assert all(planned(one) == planned(text) for one in saved)
    names = ["off", "010", "2024-01-01"]
    assert [
        *planned(f"experiments: {{{': {model: gmm}, '.join(names)}: {{model: gmm}}}}").experiments
    ] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (toy("snr: {K: 1}", "snr: {M: 2}"), "0.yaml: line 5: snr is given twice, first on line 4"),
        ('{"seed": 1, "seed": 2}', "line 1: seed is given twice"),
        (toy("train: {batch_size: 1, Batch-Size: 2}"), "batch_size is given twice"),
        (toy("snr: {K: [1,024]}"), "line 4: YAML reads 1,024 as two values"),
        (toy("train: {learning_rate: 0,5}"), "line 4: YAML reads 0,5 as two values"),
        (toy("train:", "  learning_rate: 0,5"), "learning_rate: the comma in '0,5'"),
        (toy("snr:", "  K: 1,100"), "snr.K: '1,100' may be one number or several"),
        (toy("snr: {replicates: 10.000}"), "the point in 10.000 may mark thousands"),
        (toy("snr:", "  K: 1:10"), "K: must be a whole number, not '1:10'"),
        (toy("snr: {K: 9^999}"), "K: must be a whole number"),
        (toy("snr: {K: 1e30}"), "M × K is .* past the limit"),
        (toy("snr: {replicates: 1e10}"), "replicates: must be at most 1000000000"),
        (toy("train: {lr: 0.1}"), "Did you mean 'learning_rate'"),
        (toy("backends: troch"), "Did you mean 'torch'"),
        (TOY.replace("gaussian", "{nmae: vae}"), "Did you mean 'name'"),
        ("experiments: {model: gaussian, snr: {K: 2}}", "put each one's sections under a name"),
    ],
)
def test_what_is_unclear_is_refused_by_its_place(text, message):
    with pytest.raises(UserError, match=message) as error:
        planned(text)
    assert "\n" not in str(error.value)


LAUGHS = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12)
)
CHAIN = "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"#" * (limits.CONFIG_BYTES + 1), "size in bytes .* past the", id="size"),
        pytest.param(b"a: " + b"[" * 2000, "depth of nesting is 33, past the limit", id="depth"),
        pytest.param(CHAIN.encode(), "depth of nesting is 33", id="depth by aliases"),
        pytest.param(LAUGHS.encode(), "with aliases expanded, is .* past the limit", id="aliases"),
        (b"a: &a [*a]", "inside its own anchor"),
        (b"a:\n\tb: 1", "line 2 is not valid YAML.*Use spaces"),
        (b"seed: 1\n# caf\xe9", "line 2 is not UTF-8"),
        (b"# nothing", "is empty"),
        (b"- a", "must hold keys and values"),
        (b"a: !!python/name:os.getcwd", "line 1 is not valid YAML"),
    ],
)
def test_a_file_past_a_limit_or_unreadable_is_refused(content, message):
    Path("my.yaml").write_bytes(content)
    with pytest.raises(UserError, match=f"^my.yaml: .*{message}"):
        read_yaml(Path("my.yaml"))


def test_overrides_replace_single_keys_however_they_are_spelt():
    text = "Seed: 010\n" + toy("snr: {K: [1], max-samples: 5, replicates: 20}")
    change = "experiments={toy: {Model: {dim: 3}, SNR: {k: [2, 1e1], max_samples: null}}}"
    meant = "seed: 4\n" + toy("snr: {K: [2, 10], replicates: 20}")
    expected = planned(meant.replace("gaussian", "{name: gaussian, dim: 3}"))
    assert planned(text, overrides=["seed=4", change]) == expected
    assert planned(text, "seed: 4\n" + change.replace("=", ": ")) == expected
    assert planned(text, overrides=["gpu=false"]).seed == 10
    with pytest.raises(UserError, match="seed is given twice"):
        planned(text, overrides=["seed=4", "SEED=5"])


def test_overrides_change_the_default_experiments_unless_they_name_a_model():
    changed = planned(overrides=["experiments={a: {snr: {K: 7}}}"])
    snr = changed.experiments["a"].snr
    assert ([*changed.experiments], snr.M, snr.K, changed.seed) == (["a", "b"], (2,), (7,), 1)
    own = planned(overrides=["experiments={a: {model: gmm}}"]).experiments
    assert ([*own], own["a"].snr) == (["a"], None)


def test_a_constructors_arguments_have_their_types_and_no_order():
    Path("m.py").write_text("class M: ...")
    form = "experiments={{e: {{model: {{name: 'm.py:M', {}}}}}}}"
    first = planned(overrides=[form.format("bias: false, args: {rate: 1e-3, n: 2, act: tanh}")])
    assert first.experiments["e"].model.args == {"bias": False, "rate": 1e-3, "n": 2, "act": "tanh"}
    second = form.format("n: 2, act: tanh, rate: 0.001, bias: no").replace("=", ": ")
    assert planned(second.replace("m.py", "./m.py")).to_json() == first.to_json()


def test_a_discrete_models_runs_match_with_or_without_their_default():
    for trained, measured in [("", "estimator: vimco, "), ("estimator: vimco, ", ""), ("", "")]:
        sections = f"train: {{runs: {{{trained}K: 3}}}}", f"snr: {{runs: {{{measured}K: 3}}}}"
        runs = Grid(planned(toy(*sections).replace("gaussian", "gmm"))).measured
        assert {run.recipe.estimator for run in runs} == {"vimco"}
    both = toy("train: {runs: [{K: 3}, {K: 3, estimator: iwae}]}").replace("gaussian", "gmm")
    assert planned(both).experiments["toy"].estimators == ["iwae", "vimco"]


@pytest.mark.parametrize(
    ("end", "section"),
    [
        (".npy", lambda name: {"data": {"path": name}}),
        (".npy", lambda name: {"data": {"path": "other.npy", "test_path": name}}),
        (".py", lambda name: {"model": f"{name}:thing"}),
        (".py", lambda name: {"snr": {"estimators": f"{name}:thing"}}),
        (".pt", lambda name: {"model": {"name": "other.py:thing", "weights": name}}),
    ],
)
def test_every_kind_of_path_has_one_rule(tmp_path, monkeypatch, end, section):
    def write(path):
        np.save(path, np.eye(4)) if path.suffix == ".npy" else path.write_text("def thing(): ...")

    name, folder = f"""-it's "é" {{x}}, $(y){end}""", tmp_path / "my {study}"
    folder.mkdir()
    write(Path("other.npy"))
    write(Path("other.py"))
    monkeypatch.setenv("HOME", str(folder))

    def plan(typed):
        text = yaml.safe_dump({"experiments": {"e": {"model": "vae"} | section(typed)}})
        return planned(text, folder=folder).to_json()

    with pytest.raises(UserError, match=r"there is no .* beside the config .* working directory"):
        plan(name)
    write(folder / name)
    assert json.dumps(str(folder / name), ensure_ascii=False) in plan(name)
    assert json.dumps(str(folder / name), ensure_ascii=False) in plan(f"~/{name}")
    write(Path(name))
    with pytest.raises(UserError, match="Give the whole path"):
        plan(name)
    (folder / name).unlink()
    assert str(folder) not in plan(name)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 10**20) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
KEYS = [
    (section, key)
    for section, name in {
        "snr": "Snr",
        "train": "Train",
        "data": "DataSet",
        "model": "VaeModel",
    }.items()
    for key in json.loads(SCHEMA.read_bytes())["definitions"][name]["properties"]
]


@settings(max_examples=100, suppress_health_check=["function_scoped_fixture"])
@given(st.sampled_from(KEYS), VALUES)
def test_any_value_is_taken_or_refused_in_words(place, value):
    experiment = {"model": {"name": "vae"}, "train": {}, "snr": {}, "data": {}}
    experiment[place[0]][place[1]] = value
    try:
        config = load_study({"experiments": {"e": experiment}}).config
    except UserError as error:
        assert re.match(r"experiments\.e|the .* past the limit", str(error))
    else:
        assert load_study(json.loads(config.to_json())).config == config


def test_the_schema_is_current():
    assert SCHEMA.read_text(encoding="utf-8") == build(), "Run: python tests/config_schema.py"


def test_the_schema_takes_every_shipped_config_and_no_misspelt_one():
    schema = json.loads(SCHEMA.read_bytes())
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    shipped = [*ROOT.glob("config/*.yaml"), *ROOT.glob("examples/*.yaml")]
    assert len(shipped) >= 7
    for file in (
        *shipped,
        ROOT / "tests/fixtures/tiny.yaml",
        *ROOT.glob("tests/fixtures/*/config.json"),
    ):
        validator.validate(read_yaml(file))
    wrong = [
        "snr: {replicate: 9}",
        "snr: {K: [0]}",
        "train: {learning_rate: -1}",
        "data: {name: x}",
    ]
    for text in (*map(toy, wrong), TOY.replace("gaussian", "{name: vae, dim: 2}"), "device: tpu"):
        assert not validator.is_valid(yaml.safe_load(text))
