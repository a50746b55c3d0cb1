"""Batches with several fields, missing values, a user's function, and no data."""

import struct

import numpy as np
import pytest
from helpers import idx
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from snrbench.core.batches import Layout, as_arrays, pack
from snrbench.core.errors import UserError
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.prepare_data import read_data
from snrbench.store.files import write_dataset

ANSWERS = "who,q1,q2,ok,group\nann,1,0.5,true,b\nbo,2,,false,a\ncy,3,?,true,b\n"
FIELDS = {"x": ["q1", "Q2"], "count": "q1", "ok": "ok", "y": "group"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("class Model: pass")


def unpacked(layout, x):
    return layout.unpack(x, np.reshape, np.astype)


def prepared(section, model="mine.py:Model"):
    """The data as a job reads them."""
    study = load_study({"experiments": {"e": {"model": model, "data": section}}})
    job = Grid(study.config.only("e")).setups[0].data
    job = type(job).model_validate_json(job.to_json())
    write_dataset(job.run(), job.output)
    return read_data(job.output)


def batch_of(section):
    data = prepared(section)
    return unpacked(data.layout, data.train)


@given(st.data())
def test_packing_loses_nothing_even_in_float32(data):
    kinds = st.sampled_from(["bool", "uint8", "int32", "int64", "float32"])
    shapes = arrays.array_shapes(min_dims=0, max_side=3).map(lambda shape: (2, *shape))
    a, b, c = (data.draw(arrays.arrays(kinds, shapes)) for _ in range(3))
    layout, (packed,) = pack(as_arrays({"a": a, "rest": (b, None, c)}))
    found = unpacked(Layout.from_json(layout.to_json()), packed.astype(np.float32))
    np.testing.assert_equal(found, {"a": a, "rest": (b, None, c)})
    assert [found["a"].dtype, found["rest"][2].dtype] == [a.dtype, c.dtype]


def test_lists_of_points_are_one_array():
    for rows in ([[1.0, 2.0], [3.0, 4.0]], ((1.0, 2.0), (3.0, 4.0)), [np.ones(2), np.ones(2)]):
        assert as_arrays(rows).shape == (2, 2)


@pytest.mark.parametrize(
    "text",
    [
        ANSWERS,
        "Survey,,,,\n\n" + ANSWERS.upper() + ",,,,\n",
        ANSWERS.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "\ufeff" + ANSWERS.replace(",", "\t").replace("?", "NA"),
    ],
)
@pytest.mark.parametrize("header", [None, True])
def test_fields_of_a_csv_keep_their_kinds(tmp_path, text, header):
    (tmp_path / "a.csv").write_text(text)
    keys = {"fields": FIELDS, "missing": "Keep", "test": 0, "header": header}
    batch = batch_of({"path": "a.csv"} | keys)
    x = [[1, 0.5], [2, np.nan], [3, np.nan]]
    np.testing.assert_equal(batch, {"x": x, "count": [1, 2, 3], "ok": [1, 0, 1], "y": [1, 0, 1]})
    assert [one.dtype.kind for one in batch.values()] == ["f", "i", "b", "i"]


def test_a_header_of_numbers_and_a_first_row_of_gaps(tmp_path):
    (tmp_path / "a.csv").write_text("2020,2021\n?,?\n1.5,2\n")
    batch = batch_of({"path": "a.csv", "header": True, "missing": "keep", "test": 0})
    np.testing.assert_equal(batch, [[np.nan, np.nan], [1.5, 2]])


def test_labels_have_one_code_in_both_files(tmp_path):
    (tmp_path / "a.csv").write_text("v,g\n0.5,c\n0.5,c\n")
    (tmp_path / "b.csv").write_text("v,g\n0.5,a\n0.5,c\n")
    data = prepared({"path": "a.csv", "test_path": "b.csv", "fields": {"y": "g"}})
    assert [data.train.tolist(), data.test.tolist()] == [[[1], [1]], [[0], [1]]]


def test_arrays_keep_their_shapes_and_only_the_named_field_is_binarized():
    images, donors = np.full((30, 2, 3), 100, np.uint8), np.arange(30, dtype=np.int16)
    np.savez("a.npz", images=images, donor=donors, share=donors / 30, unused=np.ones(2))
    fields = {"batch": "Donor", "x": "images", "share": "share"}
    assert batch_of({"path": "a.npz", "fields": fields})["x"].dtype == np.uint8
    data = prepared({"path": "a.npz", "fields": fields, "divide_by": 255, "binarize": True})
    for rows in (data.fixed_batch(20, 0), data.test):
        batch = unpacked(data.layout, rows)
        assert (batch["x"].shape[1:], batch["batch"].dtype) == ((2, 3), np.int16)
        assert set(batch["x"].flat) == {0, 1}
        np.testing.assert_allclose(batch["share"], batch["batch"] / 30)


def test_published_images_with_their_labels(tmp_path):
    digits = batch_of({"name": "digits", "fields": {"x": "images", "y": "labels"}})
    assert (digits["x"].shape, digits["y"][:3].tolist()) == ((1500, 8, 8), [0, 1, 2])
    for split, count in {"train": 3, "t10k": 2}.items():
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx(np.ones((count, 28, 28), "u1")))
        labels = struct.pack(">2I", 2049, count) + bytes(range(7, 7 + count))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(labels)
    batch = batch_of({"name": "mnist", "path": ".", "fields": {"y": "labels", "image": "images"}})
    assert (batch["image"].shape, batch["y"].tolist()) == ((3, 28, 28), [7, 8, 9])


def test_a_function_is_seeded_and_its_result_is_its_fingerprint(tmp_path):
    code = "import numpy as np\ndef load(): return np.random.{}random((10, 2)), np.arange(10)"
    (tmp_path / "d.py").write_text(code.format(""))
    x, y = batch_of("d.py:load")
    assert (x.shape, y.dtype) == ((9, 2), np.int64)
    (tmp_path / "d.py").write_text(code.format("default_rng()."))
    with pytest.raises(UserError, match="must give the same points each time"):
        prepared("d.py:load")


def test_no_data_is_one_point_with_no_fields():
    data = prepared("None")
    assert (len(data.train), unpacked(data.layout, data.train)) == (1, None)


@pytest.mark.parametrize(
    ("keys", "text", "message"),
    [
        ({"fields": FIELDS}, ANSWERS, "line 3, column 3 .* missing. Mend it, set missing: keep"),
        ({"fields": {"y": "grop"}}, ANSWERS, "Did you mean 'group'"),
        ({"fields": {"x": "q1"}}, ANSWERS.replace(",3,", ",3x,"), "'3x' is not a number"),
        ({"fields": {"x": ["q1", "who"]}}, ANSWERS, "only some are text"),
        ({"fields": {"x": "q1"}, "drop": ["who"]}, ANSWERS, "Remove drop and keep"),
        ({"fields": {"a": "q1", "b": "ok"}, "divide_by": 2}, ANSWERS, "no field is called x"),
        ({"fields": {"a": "q1"}, "binarize": ["b"]}, ANSWERS, "unknown field 'b'"),
        ({"divide_by": {"x": 0}}, ANSWERS, "data.divide_by.x: must be greater than 0"),
        ({"fields": FIELDS, "missing": "keep"}, ANSWERS + "Total,6,.5,,\n", "looks like a total"),
        ({"missing": "keep"}, "0.5,1.5\n0.5,2.5\n0.5\n", "line 3 has 1 values"),
    ],
)
def test_bad_input_is_explained(tmp_path, keys, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        prepared({"path": "a.csv"} | keys)


@pytest.mark.parametrize("section", ["none", {"fields": {"x": "images", "y": "labels"}}])
def test_a_built_in_model_takes_one_array(section):
    with pytest.raises(UserError, match="takes one array of points"):
        prepared(section, "vae")
