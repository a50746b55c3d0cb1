"""A page's folder, which has its name. It holds copies of the datasets, so it can be sent alone."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import xarray as xr
import yaml

from snrbench.pipeline.config.export import Settings, as_yaml, experiment_of
from snrbench.report.pages import CONFIG, Page
from snrbench.report.results import Results
from snrbench.store.files import TEMPORARY, atomic, read_dataset

_EXPORTS = ("*.nc", "figures/*.*", "tables/*.*", TEMPORARY.format("*"))


def results_of(name: str, settings: Settings, datasets: Mapping[str, xr.Dataset]) -> Results:
    return Results(name, experiment_of(settings), settings["backends"], as_yaml(settings), datasets)


def published_settings(page: Path) -> Settings:
    return dict(yaml.safe_load((page.with_suffix("") / CONFIG).read_bytes()))


def published(page: Path, kinds: Iterable[str]) -> Results:
    """An experiment's results, from the folder of its page."""
    datasets = {kind: read_dataset(page.with_suffix("") / f"{kind}.nc") for kind in kinds}
    return results_of(page.stem, published_settings(page), datasets)


def export(page: Page, path: Path, datasets: Iterable[Path] = ()) -> str:
    """Fill the folder, and give the HTML for `path`. No file is replaced until all are whole."""
    folder, written = path.with_suffix(""), set()
    with ExitStack() as replacing:

        def temporary(name: str) -> Path:
            written.add(folder / name)
            return replacing.enter_context(atomic(folder / name))

        for dataset in datasets:
            shutil.copyfile(dataset, temporary(dataset.name))
        for name, content in page.exports.files():
            temporary(name).write_bytes(content)
    for earlier in {one for pattern in _EXPORTS for one in folder.glob(pattern)} - written:
        earlier.unlink()
    return page.html
