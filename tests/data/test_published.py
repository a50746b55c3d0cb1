"""Published sets, from a folder and from a server on loopback."""

import gzip
import io
import os
import struct
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from helpers import idx, planned_data
from scipy.io import savemat

from snrbench.core.errors import UserError
from snrbench.data import download, published
from snrbench.data.sources import Source

TRAIN, TEST = np.random.default_rng(0).integers(0, 256, (2, 12, 28, 28), np.uint8)
NAMES = "train-images-idx3-ubyte", "t10k-images-idx3-ubyte"


def save(folder, spell=lambda name: name, pack=lambda data: data):
    for name, images in zip(NAMES, (TRAIN, TEST), strict=True):
        path = folder / spell(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pack(idx(images)))
    return str(folder)


@pytest.fixture
def as_published(monkeypatch):
    """Make the small files the published MNIST."""
    mnist = published.PUBLISHED["mnist"]
    files = tuple(
        file._replace(checksum=published.checksum(file, idx(images)), points=len(images))
        for file, images in zip(mnist.files, (TRAIN, TEST), strict=True)
    )
    monkeypatch.setitem(published.PUBLISHED, "mnist", mnist._replace(files=files, mirrors=()))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "spell",
    [
        "{}".format,
        "{}.gz".format,
        "MNIST/raw/{}".format,
        "raw/{}.gz".format,
        "{0}/{0}".format,
        lambda name: name.replace("-idx3", ".idx3"),
        str.upper,
    ],
)
def test_a_folder_as_the_loaders_leave_it(tmp_path, spell, pack):
    train, test, *_ = Source("mnist", path=save(tmp_path, spell, pack)).read()
    np.testing.assert_allclose(train * 255, TRAIN.reshape(12, 784), atol=1e-4)
    np.testing.assert_allclose(test * 255, TEST.reshape(12, 784), atol=1e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no train-images-idx3-ubyte"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "is not an IDX file"),
        (struct.pack(">2I", 2049, 12) + bytes(12), "holds labels"),
        (idx(TRAIN)[:-1], "cut short"),
        (gzip.compress(idx(TRAIN))[:-20], "cut short"),
        (idx(TRAIN[:, :8, :8]), "images of 8×8"),
        (idx(TEST), "is mnist's t10k-images-idx3-ubyte.gz"),
        (idx(255 - TRAIN), "checksum"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name_while_planning(tmp_path, as_published, content, message):
    path = tmp_path / NAMES[0]
    save(tmp_path)
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(UserError, match=message) as error:
        planned_data({"name": "mnist", "path": str(tmp_path)})
    assert NAMES[0] in str(error.value)


def test_one_set_is_not_taken_for_another(tmp_path, as_published):
    with pytest.raises(UserError, match="is mnist's train-images"):
        planned_data({"name": "Fashion_MNIST", "path": save(tmp_path)})


def test_held_out_points_are_binarized_once_and_never_trained_on(tmp_path):
    source = {"name": "mnist", "path": save(tmp_path)}
    whole, split = planned_data(source), planned_data(source | {"validation": 5}, seed=9)
    np.testing.assert_array_equal(split.train, whole.train[:7])
    np.testing.assert_array_equal(split.test, whole.test)
    assert set(np.unique(split.test)) == set(np.unique(split.validation)) == {0, 1}
    assert np.corrcoef(split.validation.ravel(), whole.train[7:].ravel())[0, 1] > 0.5
    with pytest.raises(UserError, match="only 12 training points"):
        planned_data(source | {"validation": 12})


def test_the_fixed_binarization(tmp_path):
    pixels = (TRAIN > 127).reshape(12, 784)
    for name, rows in zip(("train", "valid", "test"), np.split(pixels, [6, 8]), strict=True):
        np.savetxt(tmp_path / f"binarized_mnist_{name}.amat", rows, "%d", newline=" \r\n")
    data = planned_data({"name": "mnist-fixed", "path": str(tmp_path), "validation": 2})
    np.testing.assert_array_equal(np.concatenate([data.train, data.validation, data.test]), pixels)
    assert not data.binarize
    (tmp_path / "binarized_mnist_valid.amat").write_text("0 " * 784 + "\n" + "2 " * 784)
    with pytest.raises(UserError, match=r"valid\.amat: line 2 is not"):
        planned_data({"name": "mnist-fixed", "path": str(tmp_path)})


def test_omniglot_is_turned_upright(tmp_path):
    columns = np.stack([image.T.ravel() for image in TRAIN / 255], 1)
    stored = io.BytesIO()
    savemat(stored, {"data": columns, "testdata": columns[:, :3]})
    (tmp_path / "chardata.mat").write_bytes(stored.getvalue())
    data = planned_data({"name": "omniglot", "path": str(tmp_path)})
    np.testing.assert_allclose(data.train, TRAIN.reshape(12, 784) / 255, 1e-6)
    assert len(data.test) == 3
    (tmp_path / "chardata.mat").write_bytes(stored.getvalue()[:-999])
    with pytest.raises(UserError, match=r"chardata\.mat: is damaged"):
        planned_data({"name": "omniglot", "path": str(tmp_path)})


def test_gits_blob_hash():
    (file,) = published.PUBLISHED["omniglot"].files
    assert published.checksum(file, b"hello\n") == "git:ce013625030ba8dba906f756967f9e9ca394464a"


@pytest.fixture
def server(tmp_path, monkeypatch, as_published):
    """Its address, and the paths that were asked for. Only /good has the right files.

    /breaks has them too, but breaks off the first time that each is asked for.
    """
    monkeypatch.setenv("SNRBENCH_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("good", "breaks"):
        save(tmp_path / name, "{}.gz".format, gzip.compress)
    save(tmp_path / "bad", "{}.gz".format, lambda data: gzip.compress(data[:-1] + b"?"))
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def log_request(self, *_):
            asked.append(self.path)

        def copyfile(self, source, answer):
            breaks = self.path.startswith("/breaks") and asked.count(self.path) == 1
            answer.write(source.read(100 if breaks else -1))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as running:
        Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        running.shutdown()


def test_a_download_takes_the_first_sound_mirror_and_is_cached(tmp_path, server):
    address, asked = server
    source = Source("mnist", mirrors=[f"{address}/{name}" for name in ("gone", "bad", "good/")])
    planned = source.summary()
    assert asked == []
    local = Source("mnist", path=str(tmp_path / "good")).read()
    np.testing.assert_equal(tuple(source.read()), tuple(local))
    assert planned.fingerprint == local.fingerprint

    asked.clear()
    source.read()
    assert asked == []
    (tmp_path / "cache/mnist" / f"{NAMES[1]}.gz").write_bytes(b"damaged")
    np.testing.assert_equal(source.read().test, local.test)
    assert asked[-1] == f"/good/{NAMES[1]}.gz"


def test_a_failed_download_names_each_mirror_and_keeps_nothing(tmp_path, server):
    address, _ = server
    with pytest.raises(UserError, match=r"(?s)could not be downloaded.*/gone.*404.*/bad.*checksum"):
        Source("mnist", mirrors=[f"{address}/gone", f"{address}/bad"]).read()
    assert list((tmp_path / "cache/mnist").iterdir()) == []


def test_a_download_that_breaks_off_is_tried_again_and_a_missing_one_is_not(tmp_path, server):
    address, asked = server
    found = Source("mnist", mirrors=[f"{address}/gone", f"{address}/breaks"]).read()
    np.testing.assert_equal(found.train, Source("mnist", path=str(tmp_path / "good")).read().train)
    assert asked[:3] == [f"/{name}/{NAMES[0]}.gz" for name in ("gone", "breaks", "breaks")]
    assert len(list((tmp_path / "cache/mnist").iterdir())) == 2


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_a_download_respects_the_umask(server, umask, mode):
    before = os.umask(umask)
    try:
        paths = download.download("mnist", [f"{server[0]}/good"])
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in paths} == {mode}
    assert paths[0].parent.stat().st_mode & 0o777 == 0o777 - umask


@pytest.mark.parametrize("cause", ["checksum", "can't be read: Permission denied"])
def test_a_cached_file_stays_until_its_replacement_is_whole(tmp_path, server, monkeypatch, cause):
    address, path = server[0], tmp_path / "cache/mnist" / f"{NAMES[0]}.gz"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"someone's own")
    inode, opened = path.stat().st_ino, Path.open

    def guarded(self, *args, **keys):
        """A colleague's file. Its mode alone would not stop root."""
        if self == path and self.stat().st_ino == inode and cause != "checksum":
            raise PermissionError(13, "Permission denied")
        return opened(self, *args, **keys)

    monkeypatch.setattr(Path, "open", guarded)
    with pytest.raises(UserError, match=f"left as it is, since .*{cause}"):
        download.download("mnist", [f"{address}/gone", f"{address}/bad"])
    with opened(path, "rb") as file:
        assert (file.read(), list(path.parent.iterdir())) == (b"someone's own", [path])
    download.download("mnist", [f"{address}/good"])
    assert gzip.decompress(path.read_bytes()) == idx(TRAIN)


def test_the_fixed_binarization_has_more_than_one_host():
    assert len({url.split("/")[2] for url in published.PUBLISHED["mnist-fixed"].mirrors}) > 1
