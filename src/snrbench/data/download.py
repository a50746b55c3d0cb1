"""Fetching a published set into the cache."""

import os
from collections.abc import Sequence
from pathlib import Path

import pooch

from snrbench.core.errors import UserError
from snrbench.data import formats
from snrbench.data.published import PUBLISHED, File, checksum

CACHE_VARIABLE = "SNRBENCH_DATA"


def download(name: str, mirrors: Sequence[str] | None = None, labels: bool = False) -> list[Path]:
    """Each of the set's files, from the cache or else from the first mirror that has it whole."""
    cache = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("snrbench")) / name
    published = PUBLISHED[name]
    return [_fetch(file, mirrors or published.mirrors, cache) for file in published.wanted(labels)]


def _verify(file: File, path: Path) -> None:
    # Not pooch's own check, which is of the packed bytes.
    with formats.reading(file.name):
        if checksum(file, formats.content(path)) != file.checksum:
            raise UserError("its checksum is not the published one")


def _fetch(file: File, mirrors: Sequence[str], cache: Path) -> Path:
    path = cache / file.name
    try:
        _verify(file, path)
        return path
    except UserError:
        path.unlink(missing_ok=True)

    def verified(url: str, temporary: str, owner: None) -> None:
        pooch.HTTPDownloader(timeout=30, chunk_size=2**16)(url, temporary, owner)
        _verify(file, Path(temporary))

    pooch.get_logger().setLevel("WARNING")
    failures = []
    for mirror in mirrors:
        url = f"{mirror.rstrip('/')}/{file.name}"
        try:
            return Path(pooch.retrieve(url, None, file.name, cache, downloader=verified))
        except (OSError, UserError) as error:
            failures.append(f"  {url}: {error}")
    advice = f"Put it in {cache}, or set data.path to a folder that has it"
    raise UserError("\n".join([f"{file.name} could not be downloaded. {advice}.", *failures]))
