"""What Snakemake plans or refuses before any job has computed."""

import re

import pytest
import yaml
from helpers import ROOT


def test_a_dry_run_of_the_papers_study(empty):
    empty.config = yaml.safe_load((ROOT / "config" / "paper.yaml").read_text())
    output = empty.snakemake("--dry-run")
    assert re.search(r"^train_model +60$", output, re.MULTILINE)
    assert re.search(r"^render_page +1$", output, re.MULTILINE)


def test_a_bad_config_stops_before_any_job(empty):
    empty.config["experiments"]["toy"]["snr"]["K"] = [0]
    output = empty.snakemake(succeeds=False)
    assert "experiments.toy.snr.K: must be at least 1, not 0" in output
    assert "Traceback" not in output
    assert not (empty.path / "results").exists()


def test_a_bad_data_file_is_named_on_the_console_before_any_job(empty):
    (empty.path / "my data.csv").write_text("a,b\n0.5,0.5\n0.5,nan\n")
    empty.config = {"experiments": {"e": {"model": "vae", "data": "my data.csv", "train": {}}}}
    output = empty.snakemake(succeeds=False)
    assert "my data.csv: line 3, column 2 ('b'): 'nan' is not a number" in output
    assert "Traceback" not in output
    assert not (empty.path / "results").exists()


@pytest.mark.slow
def test_cuda_without_a_device_fails_on_the_console(empty, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    toy = {"model": "gaussian", "snr": {"K": 1}}
    empty.config = {"device": "cuda", "backends": "torch", "experiments": {"toy": toy}}
    output = empty.snakemake("results/toy/snr.nc", succeeds=False)
    assert "Error: device is cuda, but PyTorch finds no CUDA device" in output
    assert not (empty.path / "results/toy/snr.nc").exists()


STORAGE_PLUGIN = """
from snakemake_interface_storage_plugins import storage_object, storage_provider

class StorageObject(storage_object.StorageObjectRead, storage_object.StorageObjectWrite): ...

class StorageProvider(storage_provider.StorageProviderBase):
    @classmethod
    def is_valid_query(cls, query):
        return storage_provider.StorageQueryValidationResult(query, valid=True)

StorageProvider.__abstractmethods__ = frozenset()
"""


@pytest.mark.slow
def test_a_storage_provider_is_refused_before_any_job(empty, monkeypatch):
    (plugin := empty.path / "snakemake_storage_plugin_mock").mkdir()
    (plugin / "__init__.py").write_text(STORAGE_PLUGIN)
    monkeypatch.setenv("PYTHONPATH", f"{empty.path}:{ROOT / 'src'}")
    with empty.start("--default-storage-provider", "mock", "--default-storage-prefix", "b") as run:
        assert "Remove default-storage-provider" in run.stdout.read()
    assert run.returncode == 1
    assert not (empty.path / "results").exists()
