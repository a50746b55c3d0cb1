"""A user's own .npy, .npz or CSV."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import planned_data
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.io import mmwrite

from snrbench.core import limits
from snrbench.core.errors import UserError
from snrbench.data import table_arrays
from snrbench.data.dialect import Dialect
from snrbench.data.sources import Source
from snrbench.data.table import Csv
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid

X = np.random.default_rng(0).random((20, 4)).round(2).astype(np.float32)


def table_points(data, drop, keep=None):
    return table_arrays.table_points(Csv(io.BytesIO(data), Dialect(), None), drop, keep)


def write_h5ad(path, x):
    import anndata

    names = (pd.Index([*map(str, range(size))], dtype=object) for size in x.shape)
    found = anndata.AnnData(x, *(pd.DataFrame(index=one) for one in names))
    found.obs["donor"] = np.arange(len(found)) % 2
    found.write_h5ad(path)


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
        ("x.csv.zip", lambda path: pd.DataFrame(X).to_csv(path, index=False)),
        ("x.parquet", lambda path: pd.DataFrame(X, columns=[*"abcd"]).to_parquet(path)),
        ("x.xlsx", lambda path: pd.DataFrame(X).to_excel(path, index=False, startrow=2)),
        ("x.pt", lambda path: torch.save(torch.tensor(X), path)),
        ("x.pt", lambda path: torch.save((torch.tensor(X).to_sparse(), torch.ones(20)), path)),
        ("x.npz", lambda path: sparse.save_npz(path, sparse.csr_matrix(X))),
        ("x.npz", lambda path: sparse.save_npz(path, sparse.bsr_array(X, blocksize=(2, 2)))),
        ("x.mtx", lambda path: mmwrite(path, sparse.coo_array(X))),
        ("x.mtx", lambda path: mmwrite(path, X)),
        ("x.h5ad", lambda path: write_h5ad(path, sparse.csc_matrix(X))),
    ],
)
def test_every_format_gives_the_same_splits(tmp_path, name, write):
    write(tmp_path / name)
    np.save(tmp_path / "plain.npy", X)
    data, plain = (
        planned_data({"path": str(tmp_path / file), "validation": 3})
        for file in (name, "plain.npy")
    )
    for split in ("train", "validation", "test"):
        np.testing.assert_array_equal(getattr(data, split), getattr(plain, split))
    assert data.as_read.startswith(plain.as_read) and data.binarize
    assert len({Source("file", path=one).read().fingerprint for one in tmp_path.glob("*.*")}) == 1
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


@pytest.mark.parametrize("names", ["x_train x_valid x_test", "Train x_val test_set"])
def test_an_archives_splits_are_all_used_and_its_other_arrays_named(tmp_path, names):
    splits = dict(zip(names.split(), np.split(X, [12, 17]), strict=True))
    np.savez(path := str(tmp_path / "x.npz"), **splits, y_train=np.arange(12))
    data = planned_data(path, likelihood="gaussian")
    np.testing.assert_equal([data.validation, data.test], [X[12:17], X[17:]])
    assert rows(data.train) == rows(X[:12]) and "The array 'y_train' is not used." in data.as_read
    with pytest.raises(UserError, match="5 validation points already"):
        planned_data({"path": path, "validation": 2})


def test_a_matrix_from_10x_has_a_column_for_each_cell(tmp_path):
    mmwrite(path := tmp_path / "matrix.mtx", sparse.coo_array(X.T))
    (tmp_path / "barcodes.tsv").write_text("ACGT\n" * 20)
    np.testing.assert_array_equal(Source("file", path=path, test=0).read().train, X)


def test_what_cant_be_read_names_the_way_out(tmp_path, monkeypatch):
    for name in ("x.json", "x.parquet", "x.xlsx", "x.h5ad", "x.mtx", "x.zip"):
        (tmp_path / name).write_text("[1]")
        said = r"\.parquet.*data: my_data\.py:load" if name == "x.json" else "is damaged, or not"
        with pytest.raises(UserError, match=said):
            planned_data(str(tmp_path / name))
    torch.save(torch.zeros(10**5, 10**5, layout=torch.sparse_coo), tmp_path / "x.pt")
    with pytest.raises(UserError, match="past the limit"):
        planned_data(str(tmp_path / "x.pt"))
    torch.save(torch.nn.Linear(2, 2), tmp_path / "x.pt")
    with pytest.raises(UserError, match="something other than tensors"):
        planned_data(str(tmp_path / "x.pt"))
    monkeypatch.setattr("snrbench.core.extras.find_spec", lambda name: name != "pyarrow")
    with pytest.raises(UserError, match=r"needs pyarrow.*snrbench\[tables\]"):
        planned_data(str(tmp_path / "x.parquet"))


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
        for left in drop:
            with pytest.raises(UserError, match=re.escape(f"with drop: {drop}")):
                table_points(text.encode(), [str(one) for one in drop if one != left] or None)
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
