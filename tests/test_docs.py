"""The code and configs on the pages for users' own models and estimators."""

import re
import runpy

import pytest
import yaml
from helpers import ROOT

from snrbench import cli
from snrbench.config.load import load_study
from snrbench.jobs.plan import Plan


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(target):
    cli.app(["check", target], standalone_mode=False)


def test_the_page_for_a_model(tmp_path, capsys):
    model, call = blocks("own-model.md", "python")
    (tmp_path / "my_model.py").write_text(model)
    (tmp_path / "my.yaml").write_text(*blocks("own-model.md", "yaml"))
    check("my.yaml")
    assert "No mistake" in capsys.readouterr().out
    (tmp_path / "notebook.py").write_text(model + call)
    runpy.run_path("notebook.py")
    assert "dreg" in (tmp_path / "snr.html").read_text()


def test_the_page_for_an_estimator(tmp_path, capsys):
    (tmp_path / "my_estimator.py").write_text("".join(blocks("own-estimator.md", "python")))
    (tmp_path / "my.yaml").write_text(*blocks("own-estimator.md", "yaml"))
    for target in ("my.yaml", "my_estimator.py:leave_one_out", "my_estimator.py:antithetic"):
        check(target)
    assert capsys.readouterr().out.count("twin has the same mean") == 3


@pytest.mark.parametrize("name", ["discrete", "mnist-short"])
def test_a_shipped_config_plans(name):
    given = yaml.safe_load((ROOT / "config" / f"{name}.yaml").read_bytes())
    assert "reports/index.html" in Plan(load_study(given)).targets
