"""A user's own .npy, .npz or CSV."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from helpers import planned_data
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from snrbench.core import limits
from snrbench.core.errors import UserError
from snrbench.data import table_arrays
from snrbench.data.dialect import Dialect
from snrbench.data.table import Table
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid

X = np.random.default_rng(0).random((20, 4)).round(2).astype(np.float32)


def table_points(data, *columns):
    return table_arrays.table_points(Table(io.BytesIO(data), Dialect()), *columns)


def rows(*splits):
    return sorted(map(tuple, np.concatenate(splits)))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.npy", lambda path: np.save(path, X.reshape(20, 2, 2))),
        ("x.npz", lambda path: np.savez(path, X)),
        ("x.npz", lambda path: np.savez(path, X=X, y=np.arange(20))),
        ("x.csv", lambda path: np.savetxt(path, X, delimiter=",", header="a,b,c,d")),
        ("x.CSV.gz", lambda path: pd.DataFrame(X).to_csv(path, index=False)),
        ("x.txt", lambda path: np.savetxt(path, X)),
    ],
)
def test_every_format_gives_the_same_splits(tmp_path, name, write):
    write(tmp_path / name)
    np.save(tmp_path / "plain.npy", X)
    data, plain = (
        planned_data({"path": str(tmp_path / file), "validation": 3})
        for file in (name, "plain.npy")
    )
    np.testing.assert_equal(vars(data), vars(plain))
    assert (len(data.train), len(data.validation), len(data.test)) == (15, 3, 2)


def test_real_values_are_split_and_left_as_they_are(tmp_path):
    np.save(tmp_path / "x.npy", 100 * X - 50)
    source = {"path": str(tmp_path / "x.npy"), "validation": 3, "test": 5}
    data = planned_data(source, likelihood="gaussian")
    assert rows(data.train, data.validation, data.test) == rows(100 * X - 50)
    assert (len(data.test), data.binarize) == (5, False)


def test_a_test_set_of_the_users_own(tmp_path):
    np.savez(tmp_path / "both.npz", x_train=X[:15], y_train=np.arange(15), x_test=X[15:])
    np.save(tmp_path / "train.npy", X[:15])
    np.save(tmp_path / "test.npy", X[15:])
    apart = {"path": str(tmp_path / "train.npy"), "test_path": str(tmp_path / "test.npy")}
    for source in (str(tmp_path / "both.npz"), apart):
        data = planned_data(source, likelihood="gaussian")
        np.testing.assert_array_equal(data.test, X[15:])
        assert rows(data.train) == rows(X[:15])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.where(X[2, 1] == X, np.nan, X), "point 3, feature 2 is NaN"),
        (np.full((5, 2), 1e300), "is inf"),
        (255 * X, "Bernoulli likelihood needs 0 to 1.*divide_by"),
        (-X, "Bernoulli likelihood needs 0 to 1"),
        (X[0], "Give a row for each point"),
        (X[:1], "too few"),
        (np.array([["a"]]), "not real numbers"),
        (np.array([[{}]]), "other than numbers"),
    ],
)
def test_bad_values_are_refused_by_name(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(UserError, match=rf"x\.npy.*{message}"):
        planned_data(str(tmp_path / "x.npy"))


def test_damaged_unclear_and_oversized_files_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "two.npz", a=X, b=X)
    np.save(tmp_path / "x.npy", X)
    whole = (tmp_path / "x.npy").read_bytes()
    for name, content in {"cut.npy": whole[:-8], "x.npz": whole, "text.npy": b"1,2"}.items():
        (tmp_path / name).write_bytes(content)
    for name, message in {
        "two.npz": "holds the arrays a, b",
        "cut.npy": "damaged",
        "x.npz": "damaged",
        "text.npy": "not a .npy file",
    }.items():
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            planned_data(str(tmp_path / name))
    monkeypatch.setattr(limits, "FILE_VALUES", 79)
    with pytest.raises(UserError, match=r"x\.npy.*past the limit"):
        planned_data(str(tmp_path / "x.npy"))


def test_a_runs_identity_is_the_datas_content_and_not_its_place(tmp_path):
    def run(name, array):
        np.save(tmp_path / name, array)
        experiment = {"model": "vae", "data": str(tmp_path / name), "train": {}}
        return Grid(load_study({"experiments": {"e": experiment}}).config).trainings[0].digest

    assert run("a.npy", X) == run("b.npy", X) != run("b.npy", X / 2)


@given(
    arrays(float, st.tuples(st.integers(3, 6), st.integers(2, 5)), elements=st.integers(-999, 999)),
    st.sampled_from([",", ", ", ";", "\t", " ", "|"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    *[st.booleans()] * 4,
)
def test_a_table_however_it_is_saved(whole, separator, end, encoding, title, header, comma, quotes):
    values = whole + 0.25
    mark = "," if comma and (quotes or separator in ";\t|") else "."
    form = '"{}"' if quotes else "{}"
    lines = [separator.join(form.format(v).replace(".", mark) for v in row) for row in values]
    names = separator.join("abcde"[: values.shape[1]])
    text = end.join(["Measured in the north field"] * title + [names] * header + lines)
    np.testing.assert_array_equal(table_points(text.encode(encoding), None), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n.1,.2\n.3,x\n", r"line 3, column 2 \('b'\): 'x' is not a number"),
        ("a,b\n\n.1,.2\n.3,\n.5,.6", "line 4, column 2 .* missing"),
        (".1,.2\n.3,NaN\n", "line 2, column 2: 'NaN' is not a number"),
        ("a,b\n#DIV/0!,.2\n.3,.4\n", "line 2, column 1 .*'#DIV/0!' is not a number"),
        ("#N/A,n/a,.2\n.3,.4,.5\n", "line 1, column 1: '#N/A' is not a number"),
        (".1,.2\n.3,.4,.5\n", "line 2 has 3 values"),
        (".1\n.3,.4\n.5,.6\n", "line 2 has 2 values"),
        ("a;b\n1,234;2,500\n3,000;7", "line 2: .* decimals or thousands"),
        ("a,Label,b\n.1,0,.2\n.3,1,.4\n", r"column 2 \('Label'\) looks like a label"),
        (",0,1\n0,.1,.2\n1,.3,.4\n", "column 1 looks like a label or an index"),
        ("5,.1,.2\n0,.3,.4\n", "column 1 looks like a label"),
        ("a,b\n", "no rows of numbers"),
        ("a,b\n.1,.2\n.3,inf\n", "line 3, column 2 .*'inf' is not a number"),
        ("?,?,0.5\n.1,.2,.3\n.4,.5,.6\n", r"line 1, column 1: '\?' is not a number"),
        ('a,b\n.1,"1,200.5"\n.3,.4\n', "line 2, column 2 .* grouped digits"),
        ("a;b\n0,5;1,5\n0,5;1.200\n", "line 3, column 2 .* grouped digits"),
        ("width\n0,5\n1,25\n3,5\n", "line 2: the commas in '0,5' may mark decimals"),
        ("400,410,420\n.1,.2,.3\n.4,.5,.6\n", "line 1 may be a header of numbers"),
        ("a,target\ncm,kg\n.1,.2\n.3,.4\n", r"column 2 \('target'\) looks like a label"),
        ("x1,x2,x3,kind\n5,1,4,2\n0,3,2,1\n", r"column 4 \('kind'\) looks like a label"),
    ],
)
def test_a_bad_table_names_the_line_and_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        table_points(text.encode(), None)


def test_drop_settles_a_doubtful_column():
    text = b"id,kind,a,b\n1,cat,0.5,1\n2,dog,0.25,0\n"
    assert table_points(text, ["1", "Kind"], ["b"]).tolist() == [[0.5, 1], [0.25, 0]]
    assert table_points(b"5,.5,.5\n0,.5,.5\n", []).shape == (2, 3)


def test_a_label_or_an_index_is_never_taken_for_data():
    random = np.random.default_rng(0)
    label, shuffled = random.integers(10, size=(20, 1)), random.permutation(20)[:, None]
    gaps, bits = np.cumsum(1 + label, 0), random.integers(2, size=(20, 6))
    counts = random.integers(99, size=(20, 6))
    for parts, drop in [
        ([shuffled, X, label], [1, 6]),
        ([shuffled, label, X], [1, 2]),
        ([X[:, :2], label, X[:, 2:]], [3]),
        ([bits, label], [7]),
        ([gaps, counts], [1]),
        ([label % 3, counts, X], [1]),
    ]:
        text = "\n".join(",".join(f"{value:g}" for value in row) for row in np.hstack(parts))
        # Dropping one such column must not let the other through.
        for some in (None, [*map(str, drop[1:])] or None):
            with pytest.raises(UserError, match=re.escape(f"with drop: {drop}")):
                table_points(text.encode(), some)
        data = np.delete(np.hstack(parts), np.subtract(drop, 1), 1)
        np.testing.assert_allclose(table_points(text.encode(), [*map(str, drop)]), data, 1e-6)


def test_what_surrounds_the_rows_is_left_out():
    for text in (
        "Run 3\n0.5 1.5 2\n# a remark\n0.25 0 2\n# the end",
        "# 400,410,420\n0.5,1.5,2\n0.25,0,2\n",
        "Plot 7,,,\n,,,\na,b,c,\n0.5,1.5,2,\n0.25,0,2,\n",
    ):
        assert table_points(text.encode(), None).tolist() == [[0.5, 1.5, 2], [0.25, 0, 2]]
    named = b"who,where,size\nAnn,Oslo,0.5\nBo,Rome,1.5\n"
    assert table_points(named, ["who", "where"]).tolist() == [[0.5], [1.5]]
