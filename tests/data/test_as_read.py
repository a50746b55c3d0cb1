"""`check`, `plan` and the page show what was read."""

from pathlib import Path

import pytest
import yaml
from helpers import ROOT
from stored import make

from snrbench import cli
from snrbench.core.errors import UserError
from snrbench.data.sources import Source
from snrbench.pipeline.commands.partial import write_partial
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.report import pages

YEARS = "name,2019,2020\nn,0.5,0.25\ns,0.7,0.1\ne,0.4,0.8\nw,0.6,0.3\n"
DATA = {"path": "x.csv", "header": True, "drop": ["name"]}
STUDY = {"backends": "torch", "experiments": {"e": {"model": "vae", "data": DATA, "train": {}}}}
SENTENCE = "4 rows of 2 columns. The first point is [0.5, 0.25]."
SENTENCE += " Each value is drawn as a coin flip: it is the chance of a 1."


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x.csv").write_text(YEARS)
    Path("my.yaml").write_text(yaml.safe_dump(STUDY))


@pytest.mark.parametrize("words", ["check my.yaml", "plan --configfile my.yaml --no-probe"])
def test_a_command_shows_it_from_one_reading(words, capsys, monkeypatch):
    readings, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda self: readings.append(self) or read(self))
    cli.app(words.split(), standalone_mode=False)
    assert f"x.csv: {SENTENCE}" in capsys.readouterr().out
    assert len(readings) == 1


def test_the_data_option_takes_the_keys_that_a_refusal_names(capsys):
    words = ["check", f"{ROOT / 'examples/conv_vae.py'}:ConvVae", "--data"]
    Path("x.csv").write_text(",".join(map(str, range(400, 464))) + ("\n1" + ",0" * 63) * 9)
    with pytest.raises(UserError, match=r"(?s)header: true.*--data '\{path"):
        cli.app([*words, "x.csv"], standalone_mode=False)
    cli.app([*words, "{path: x.csv, header: true}"], standalone_mode=False)
    assert "9 rows of 64 columns. The first point is [1, 0, " in capsys.readouterr().out


def test_the_page_shows_the_reading_of_its_own_data(monkeypatch):
    monkeypatch.setattr(pages, "_templates", pages._templates.__wrapped__)
    monkeypatch.setattr(pages, "_vega", str)  # which takes seconds
    studies = {}
    for first in ("0.5", "0.9"):
        Path("x.csv").write_text(YEARS.replace("0.5", first))
        studies[first] = load_study(STUDY)
        make(Grid(studies[first].config).setups[0].data)
    grey = {"e": STUDY["experiments"]["e"] | {"model": {"name": "vae", "likelihood": "gaussian"}}}
    make(Grid((study := load_study(STUDY | {"experiments": grey})).config).setups[0].data)
    write_partial(Path("pages"), study, {}, {})
    assert "The first point is [0.9, 0.25].</p>" in Path("pages/e.html").read_text(encoding="utf-8")
    for first, study in studies.items():
        write_partial(Path("pages"), study, {}, {})
        assert SENTENCE.replace("0.5", first) in Path("pages/e.html").read_text(encoding="utf-8")


def test_fields_a_test_set_and_a_divisor_are_shown():
    fields = {"x": ["a", "b"], "y": "name"}
    Path("x.csv").write_text(YEARS.replace("2019", "a").replace("2020", "b"))
    source = Source("file", False, "x.csv", "x.csv", divide_by=2, fields=fields)
    assert source.read().as_read == (
        "4 rows of 3 columns, and 4 rows to test on. "
        "The first point, after divide_by, is x = [0.25, 0.125]; y = [1]."
    )
