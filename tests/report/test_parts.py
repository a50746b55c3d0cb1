"""The report's exports, colours and geometry, without a browser."""

import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from snrbench.core import limits
from snrbench.core.estimator_records import BUILT_IN
from snrbench.pipeline.config.export import as_yaml, swept
from snrbench.pipeline.config.load import load_study
from snrbench.report import plane
from snrbench.report.citations import PAPERS, bibtex, cited
from snrbench.report.entries import BLANK, Entry, Table, between, with_error
from snrbench.report.exports import as_csv
from snrbench.report.latex import as_latex
from snrbench.report.looks import FAMILIES, FIXED, looks_of
from snrbench.report.marks import shifts

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "typical": "1 0 0  0 1 0  0 0 1",
    "protan": ".152286 1.052583 -.204868  .114503 .786281 .099216  -.003882 -.048116 1.051998",
    "deutan": ".367322 .860646 -.227968  .280085 .672501 .047413  -.01182 .04294 .968881",
    "tritan": "1.255528 -.076749 -.178779  -.078411 .930809 .147602  .004733 .691367 .3039",
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
labels = st.text("=+-@ \t\"',;\\{}$%&#_^~[*<>aθ", min_size=1, max_size=8)


def lab(colours, vision):
    rgb = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    seen = np.clip(linear @ np.array(VISIONS[vision].split(), float).reshape(3, 3).T, 0, 1)
    xyz = seen @ TO_XYZ.T / TO_XYZ.sum(1)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz / (3 * (6 / 29) ** 2) + 4 / 29).T
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], 1)


@pytest.mark.parametrize("vision", VISIONS)
def test_no_two_families_look_alike(vision):
    points = lab([family.colour for family in FAMILIES.values()], vision)
    distances = np.linalg.norm(points - points[:, None], axis=2)
    # As far as the nearest two of Okabe and Ito's six.
    assert distances[np.triu_indices(len(points), 1)].min() > 16


def test_each_built_in_estimator_has_a_look_of_its_own_and_a_meaning():
    assert looks_of(BUILT_IN) == FIXED
    members = [name for family in FAMILIES.values() for name in family.shapes]
    assert all(record.meaning for record in BUILT_IN.values())
    assert len(members) == len(FIXED) == len(set(FIXED.values()))


def test_a_look_doesnt_depend_on_the_company():
    others = [f"ciwae:beta=0.{n:02}1" for n in range(limits.ESTIMATORS)]
    looks = looks_of([*others, "ciwae:beta=0.5", "iwae"])
    assert looks["ciwae:beta=0.5"] == looks_of(["ciwae"])["ciwae"]
    assert len(set(looks.values())) == len(looks)
    assert len(set(looks_of(["ciwae", "ciwae:beta=0.5"]).values())) == 1
    assert looks[others[0]].colour == FIXED["ciwae"].colour
    assert looks_of(["mine.py:iwae"])["mine.py:iwae"].colour not in dict(FIXED.values())


@given(labels, st.floats(-1e9, 1e9))
def test_a_csv_keeps_numbers_whole_and_runs_no_text(label, value):
    table = Table(
        ["name", "the\nSNR"], [[label, between(value, value - 1, value + 1)], ["b", BLANK]]
    )
    first, second = csv.DictReader(io.StringIO(as_csv({label: table}, "model")))
    assert list(first) == ["model", "name", "the SNR", "the SNR low", "the SNR high"]
    assert float(first["the SNR"]) == value
    assert second["the SNR"] == ""
    formula = label.lstrip().startswith(tuple("=+-@"))
    assert first["name"] == first["model"] == "'" * formula + label


@given(labels)
def test_latex_reads_a_label_as_text(label):
    row = as_latex({"": Table(["a", "b"], [[label, Entry("x")]])}).splitlines()[-4]
    escapes = r"\\text[a-z]+\{\}|\\[#$%&_{}]|\{[\[*]\}|\$\\theta\$(\{\})?"
    rest, count = re.subn(escapes, "", row.removesuffix(r" & x \\"))
    assert not set(rest) & set("\\{}$%&#_^~[*<>θ")
    assert len(rest) + count == len(label)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (-0.00512, 0.00734, "−0.0051 ± 0.0073"),
        (-84.5234, 0.0996, "−84.52 ± 0.10"),
        (4953.7, 250.2, "4950 ± 250"),
        (-0.0001, 0.23, "0.00 ± 0.23"),
        (6.763e-7, 9.71e-8, "6.76e−07 ± 9.7e−08"),
        (1.0, 1e-12, "1.000000 ± 1.0e−12"),
        (0.25, np.inf, "0.25 ± ∞"),
        (-22.8412, np.nan, "−22.84"),
    ],
)
def test_a_value_is_rounded_to_its_errors_digits(value, error, text):
    assert with_error(value, error) == text


@given(st.floats(-1, 1), st.floats(1e-5, 10), st.integers(-12, 12))
def test_rounding_loses_little_of_the_error(value, error, decade):
    value, error = value * 10.0**decade, error * 10.0**decade
    shown = [float(part.replace("−", "-")) for part in with_error(value, error).split(" ± ")]
    assert shown == pytest.approx([value, error], abs=error / 19, rel=0)


def test_every_estimator_is_cited():
    entries = bibtex(cited(BUILT_IN))
    assert entries.isascii()
    assert entries.count("{") == entries.count("}")
    keys = re.findall(r"@\w+\{([a-z]+\d{4}),", entries)
    assert len(set(keys)) == len({one.paper.short for one in BUILT_IN.values() if one.paper})
    for source, paper in PAPERS.items():
        assert paper.authors.split(", ")[0].endswith(source.split()[0])
    assert list(cited(["=x.py:dreg", "stl"]).values()) == [["the SNR"], ["stl"]]


@given(st.sets(st.integers(1, 3000), min_size=1), st.sets(st.integers(1, 3000), min_size=2))
def test_a_budgets_line_crosses_the_plane_at_that_budget(Ms, Ks):
    cells = pd.MultiIndex.from_product([sorted(Ms), sorted(Ks)], names=["M", "K"]).to_frame()
    rows, columns = plane.edges(sorted(Ms)), plane.edges(sorted(Ks))
    assert (columns[:-1] < sorted(Ks)).all() and (sorted(Ks) < columns[1:]).all()
    lines = plane.budget_lines(cells, rows, columns)
    assert 2 <= len(lines) <= 7
    for K, M in [(lines.left, lines.top), (lines.right, lines.bottom)]:
        np.testing.assert_allclose(M * K, lines.budget)
        assert K.between(*columns[[0, -1]]).all()
        assert M.between(rows[0] * 0.999, rows[-1] * 1.001).all()


@given(st.lists(st.integers(0, 3), min_size=1, max_size=14))
def test_only_markers_that_coincide_are_moved(heights):
    frame = pd.DataFrame({"K": 1, "estimator": range(len(heights)), "height": heights})
    frame["shift"] = shifts(frame, frame.height, 0.5, ["K"], ["estimator"])
    for _, level in frame.groupby("height")["shift"]:
        assert level.is_unique and level.is_monotonic_increasing
        assert level.sum() == pytest.approx(0, abs=1e-9)


def test_a_sweeps_config_finds_the_users_files_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snr = {"estimators": ["iwae", "new_estimator.py:blend:share=0.9"]}
    model = {"name": "conv_vae.py:ConvVae", "latent": [4, 2]}
    study = load_study(
        {"experiments": {"e": {"model": model, "snr": snr}}}, beside=[ROOT / "examples"]
    )
    members = {
        values: yaml.safe_load(as_yaml(json.loads(study.config.only(name).to_json())))
        for name, values in study.sweeps["e"].items()
    }
    again = load_study(yaml.safe_load(as_yaml(swept("e", members))))
    assert again.sweeps == study.sweeps
    for name, experiment in again.config.experiments.items():
        before = study.config.experiments[name]
        assert (experiment.model.code, experiment.model.args) == (
            before.model.code,
            before.model.args,
        )
        assert list(experiment.code.values()) == list(before.code.values())
        assert experiment.snr.estimators[1].endswith("/new_estimator.py:blend:share=0.9")
