"""Fetching a published set into the cache."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

import pooch

from snrbench.core.errors import UserError
from snrbench.data import formats, images
from snrbench.data.published import PUBLISHED, File, checksum

CACHE_VARIABLE = "SNRBENCH_DATA"
PAUSES = (0, 2, 10)  # seconds before each round of the mirrors


def download(name: str, mirrors: Sequence[str] | None = None, labels: bool = False) -> list[Path]:
    """Each of the set's files, from the cache or else from the first mirror that has it whole."""
    cache = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("snrbench")) / name
    published = PUBLISHED[name]
    return [_fetch(file, mirrors or published.mirrors, cache) for file in published.wanted(labels)]


def _verify(file: File, path: Path) -> None:
    # Not pooch's own check, which is of the packed bytes.
    with formats.reading(file.name):
        if checksum(file, images.content(path)) != file.checksum:
            raise UserError("its checksum is not the published one")


def _fetch(file: File, mirrors: Sequence[str], cache: Path) -> Path:
    path, failures = cache / file.name, {}
    try:
        _verify(file, path)
        return path
    except UserError as error:
        if os.path.lexists(path):
            failures[str(path)] = f"left as it is, since {error}"

    urls = [f"{mirror.rstrip('/')}/{file.name}" for mirror in mirrors]
    for pause in PAUSES:
        time.sleep(pause if urls else 0)
        for url in list(urls):
            try:
                _replace(file, url, path)
                return path
            except (OSError, UserError) as error:
                failures[url] = str(error)
                if _is_final(error):
                    urls.remove(url)
    advice = f"Put it in {cache}, or set data.path to a folder that has it"
    causes = (f"  {place}: {cause}" for place, cause in failures.items())
    raise UserError("\n".join([f"{file.name} could not be downloaded. {advice}.", *causes]))


def _replace(file: File, url: str, path: Path) -> None:
    # Not pooch.retrieve, whose temporary file only its owner can read, whatever the umask.
    temporary = path.with_name(f".{uuid4().hex}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary.open("xb") as written:
            pooch.HTTPDownloader(timeout=30, chunk_size=2**16)(url, written, None)
            written.flush()
            os.fsync(written.fileno())
        _verify(file, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _is_final(error: Exception) -> bool:
    """Whether trying again is of no use. A wrong checksum may be of a download that broke off."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status in (401, 403, 404, 410) or isinstance(error, PermissionError)
