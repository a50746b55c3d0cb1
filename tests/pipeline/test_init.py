"""`snrbench init`, in a new folder and as the upgrade step for an older one."""

import re
import shutil
import tarfile

import pytest
import yaml
from helpers import ROOT
from workspace import snakemake

from snrbench import cli
from snrbench.core.errors import UserError

RELEASED = ["140f9cd/workflow.tar.gz", "1adfd97/study.tar.xz", "1adfd97/suite.tar.xz"]


def init(*words):
    cli.app(["init", *map(str, words)], standalone_mode=False)


def contents(folder, pattern):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.glob(pattern)
        if path.is_file()
    }


def released(archive, folder):
    with tarfile.open(ROOT / "tests/release" / archive) as opened:
        opened.extractall(folder, filter="data")
    return folder


def test_a_new_folder_plans_its_own_config_and_is_never_overwritten(tmp_path):
    init(study := tmp_path / "my $study é")
    assert {path.name for path in study.iterdir()} == {"Snakefile", "config", "profiles"}
    mine = "{model: gaussian, snr: {}, advice: {samples: 2, trial: {}}}"
    (study / "config/config.yaml").write_text(f"experiments: {{mine: {mine}}}")
    planned = snakemake("-n", "--directory", tmp_path, folder=study)
    assert "results/mine/snr.nc" in planned and "checkpoint advance_trial" in planned
    with pytest.raises(UserError, match="already has Snakefile"):
        init(study)


@pytest.mark.parametrize("backend", ["torch", "tfp"])
def test_its_config_names_only_the_backend_that_is_installed(backend, tmp_path, monkeypatch):
    monkeypatch.setattr("snrbench.pipeline.commands.scaffold.installed_backends", lambda: [backend])
    init(tmp_path)
    text = (tmp_path / "config/config.yaml").read_text()
    assert set(re.findall(r"backends: (\[.*\])", text)) == {f"[{backend}]"}
    assert yaml.safe_load(text)["backends"] == [backend]


@pytest.mark.slow
def test_it_passes_snakemakes_lint_and_an_environment_of_its_own_is_preferred(tmp_path):
    init(tmp_path)
    assert "Congratulations" in snakemake("--lint", folder=tmp_path)
    init(tmp_path, "--envs")
    assert contents(tmp_path, "envs/*") == contents(ROOT, "envs/*")
    with pytest.raises(UserError, match="already has envs"):
        init(tmp_path, "--envs")
    (tmp_path / "envs/tfp.yaml").unlink()
    with (tmp_path / "Snakefile").open("a") as file:
        file.write("for job in JOBS.plan.jobs.values():\n")
        file.write("    print(JOBS.environment(type(job))(job.wildcards))\n")
    used = set(re.findall(r"(?m)^/.*yaml$", snakemake("--list-rules", folder=tmp_path)))
    own = {str(tmp_path / "envs" / name) for name in ("torch.yaml", "report.yaml")}
    assert used == {*own, str(ROOT / "envs/tfp.yaml")}


@pytest.mark.parametrize("archive", RELEASED)
@pytest.mark.parametrize("moved", [["workflow"], ["Snakefile", "workflow", "envs"]], ids=len)
def test_an_upgrade_renews_only_what_the_user_never_edited(archive, moved, tmp_path, capsys):
    study = released(archive, tmp_path / "study")
    before = contents(study, "**/*")
    with pytest.raises(UserError, match=r"to upgrade .* move workflow aside and run this"):
        init(study)
    assert contents(study, "**/*") == before

    for part in moved:
        shutil.move(study / part, tmp_path)
    init(study)
    said, after = capsys.readouterr().out, contents(study, "**/*")
    init(tmp_path / "new")
    expected = {path: text for path, text in before.items() if path.parts[0] not in moved}
    expected |= contents(tmp_path / "new", "Snakefile") | contents(ROOT, "profiles/*/*")
    assert after == expected
    assert "no longer works" not in said
    assert ("envs/ is used" in said) == ("envs" not in moved)


@pytest.mark.parametrize("archive", RELEASED[:2])
def test_an_upgrade_says_what_to_change_in_an_edited_profile(archive, tmp_path, capsys):
    study = released(archive, tmp_path / "study")
    shutil.move(study / "workflow", tmp_path)
    for name in ("gpus", "slurm"):
        with (study / "profiles" / name / "config.yaml").open("a") as file:
            file.write("printshellcmds: true\n")
    edited = contents(study, "profiles/gpus/*") | contents(study, "profiles/slurm/*")
    init(study)
    assert edited.items() <= contents(study, "profiles/*/*").items()
    named = re.findall(r"profiles/(\w+)/config.yaml, line (\d+): .*works", capsys.readouterr().out)
    assert named == [("gpus", "5"), ("gpus", "10")]

    lines = (file := study / "profiles/gpus/config.yaml").read_text().splitlines()
    file.write_text("\n".join([*lines[:3], *lines[5:9], "  gpu: 64", *lines[10:]]))
    config = "experiments={e: {model: gaussian, train: {}}}"
    words = "-n", "--profile", "profiles/gpus", "--config", "gpu=true", config
    assert "gpu=1" in snakemake(*words, folder=study)


def test_the_suite_is_not_set_up_over_another_studys_config(tmp_path):
    init(tmp_path)
    (tmp_path / "Snakefile").unlink()
    with pytest.raises(UserError, match="another study's config"):
        init(tmp_path, "--suite")


def test_a_snakefile_with_the_users_own_rules_is_not_replaced(tmp_path):
    study = released(RELEASED[0], tmp_path / "study")
    with (study / "Snakefile").open("a") as file:
        file.write("rule mine:\n    shell: 'true'\n")
    with pytest.raises(UserError, match="move workflow and Snakefile aside"):
        init(study)
