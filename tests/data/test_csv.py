"""A CSV gives the right values, or a refusal that names the key which settles it."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st

from snrbench.core.errors import UserError
from snrbench.data import table
from snrbench.data.dialect import Dialect
from snrbench.data.table_arrays import table_columns, table_points
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid

NAN = np.nan
X = [[0.12, 0.31, 0.27], [0.18, 0.29, 0.22], [0.35, 0.11, 0.25], [0.15, 0.33, 0.21]]
ROWS = [",".join(map(str, row)) + "\n" for row in X]
PLAIN, NAMED = "".join(ROWS), "".join(f"s{i},{row}" for i, row in enumerate(ROWS))
NAME = {"drop": ["name"]}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def splits(text, saved="utf-8", **keys):
    Path("x.csv").write_bytes(text.encode(saved))
    return DataSet.model_validate({"path": "x.csv"} | keys).source(False).read()


def assert_read(expected, text, saved="utf-8", **keys):
    found = splits(text, saved, test=0, **keys).train
    np.testing.assert_array_equal(found, np.float32(expected), strict=True)


@pytest.mark.parametrize(
    "names",
    ["400,412,435", "400.5,412.25,435.1", "4000,3996.1,3992.3", "0.25,0.5,0.75", "2019,2020,2021"],
)
@pytest.mark.parametrize("first", ["", "name,"])
def test_a_first_row_that_may_be_a_header_of_numbers(names, first):
    rows = "".join(f"{first}{row}" for row in [*ROWS, "0.121,0.5,0.9\n", "0.7,0.3,0.4\n"])
    text, drop = f"{first}{names}\n{rows}", [1] if first else []
    points = [*X, [0.121, 0.5, 0.9], [0.7, 0.3, 0.4]]
    with pytest.raises(UserError, match=r"line 1 may be a header.*header: true.*header: false"):
        splits(text, drop=drop)
    assert_read(points, text, header=True, drop=drop)
    assert_read([[*map(float, names.split(","))], *points], text, header=False, drop=drop)


def test_columns_are_named_under_a_header_of_years():
    text = "name,2019,2020,2021\n" + NAMED
    for keys in (NAME, {"fields": {"x": "2020"}}):
        with pytest.raises(UserError, match=r"no header was found.* set header: true"):
            splits(text, **keys)
    assert_read(X, text, header=True, **NAME)
    assert_read(np.array(X)[:, 1:], text, header=True, drop=["name", 2019])


@pytest.mark.parametrize("gap", ["?", "NA", "n/a", "#N/A", "null", "None", "NaN"])
@pytest.mark.parametrize("header", ["", "a,b,c\n"])
def test_a_first_row_of_missing_values_is_a_point(gap, header):
    text = f"{header}{gap},{gap},{gap}\n{PLAIN}"
    with pytest.raises(UserError, match=f"line {1 + bool(header)}, column 1.* missing: keep"):
        splits(text)
    assert_read([[NAN] * 3, *X], text, missing="keep")


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("header", ["", "name,a,b,c\n"])
def test_a_row_whose_name_starts_with_a_hash(place, header):
    text = header + NAMED.replace(f"s{place}", f"#{place}")
    with pytest.raises(UserError, match=f"line {place + 1 + bool(header)} starts with #.*comments"):
        splits(text, drop=[1])
    assert_read(X, text, drop=[1], comments=False)
    assert_read(np.delete(X, place, 0), text, drop=[1], comments=True)


# The file, the other keys that it needs, the refusal, and the values under each key that it names.
TWO_WAYS = [
    (
        "a;b\n850;2.256\n712;1.980\n",
        {"drop": []},
        r'line 2: the point in 2\.256 .* decimal: "\.", or thousands: "\."',
        [
            ({"decimal": "."}, [[850, 2.256], [712, 1.98]]),
            ({"thousands": "."}, [[850, 2256], [712, 1980]]),
        ],
    ),
    (
        "a\tb\n850\t7\n1.020\t9\n",
        {"drop": []},
        r"line 3: the point in 1\.020",
        [({"thousands": "dot"}, [[850, 7], [1020, 9]])],
    ),
    (
        'a,b\n"1,250",7\n"2,500",9\n',
        {"drop": []},
        "line 2: the comma in 1,250",
        [
            ({"decimal": ","}, [[1.25, 7], [2.5, 9]]),
            ({"thousands": ","}, [[1250, 7], [2500, 9]]),
        ],
    ),
    (
        "a;b\n0,5;1.200\n1,5;2.000\n",
        {"drop": []},
        "line 2, column 2 .* Set thousands",
        [({"thousands": "."}, [[0.5, 1200], [1.5, 2000]])],
    ),
    (
        "1,05\n2,5\n",
        {"drop": []},
        'line 1: .* Set decimal: ",", or separator: ","',
        [({"decimal": ","}, [[1.05], [2.5]]), ({"separator": ","}, [[1, 5], [2, 5]])],
    ),
    ("8,46e-01\n1,25e-02\n", {}, "may mark decimals", [({"decimal": ","}, [[0.846], [0.0125]])]),
    (
        "0,1\n4,2\n3,5\n2,2\n",
        {"drop": []},
        "line 1 may be a header",
        [({"header": True}, [[4, 2], [3, 5], [2, 2]])],
    ),
    (
        "name,a,b,c\nann,,,\n" + NAMED,
        NAME | {"missing": "keep"},
        "line 2 may be a title, or a point with no values",
        [({"header": True}, [[NAN] * 3, *X])],
    ),
    (
        "a,b\nyes,no\n#1,no\nno,yes\n",
        {"header": True, "fields": {"y": "b"}},
        "line 3 starts with #",
        [({"comments": False}, [[0], [0], [1]]), ({"comments": True}, [[0], [1]])],
    ),
    ("0.5:1.5\n2.5:0.25\n", {}, "separator", [({"separator": ":"}, [[0.5, 1.5], [2.5, 0.25]])]),
]


@pytest.mark.parametrize(("text", "needed", "message", "readings"), TWO_WAYS)
def test_a_file_that_reads_in_two_ways(text, needed, message, readings):
    with pytest.raises(UserError, match=message):
        splits(text, **needed)
    for keys, expected in readings:
        assert_read(expected, text, **needed, **keys)


@pytest.mark.parametrize(
    "text",
    [
        'a,b\n0.5,"1,569.20"\n1.5,"2,000"\n',
        "a;b\n0.5;1,569.20\n1.5;2,000\n",
        "a;b\n0,5;1.569,20\n1,5;2.000\n",
        "a;b\n0,5;1\xa0569,2\n1,5;2 000\n",
        "a;b\n0.5;1'569.2\n1.5;2’000\n",
        "a;b\n5,0E-01;1,5692E+03\n1,5E+00;2,0E+03\n",
        "a b\n0,5 1569,2\n1,5 2000\n",
    ],
)
def test_numbers_that_read_in_one_way_need_no_key(text):
    assert_read([[0.5, 1569.2], [1.5, 2000]], text)


@pytest.mark.parametrize("names", [None, [*"abc"], [2019, 2020, 2021]])
def test_a_header_that_was_appended_again_is_no_point(names):
    text = pd.DataFrame(X, columns=names).to_csv(index=False) * 2
    assert_read(X * 2, text, header=True)
    assert "Line 6 repeats the header and is skipped." in splits(text, header=True).as_read


def test_a_row_of_counts_may_be_the_header_or_a_point():
    text = "0,1,2\n3,1,4\n0,1,2\n2,0,4\n"
    with pytest.raises(UserError, match=r"line 3 may be the header again.*header: true"):
        splits(text)
    assert_read([[3, 1, 4], [0, 1, 2], [2, 0, 4]], text, header=True)


def test_a_number_that_names_two_columns():
    text = pd.DataFrame(X).to_csv(index=False)
    with pytest.raises(UserError, match="write column 2 or header 2"):
        splits(text, drop=[2])
    assert_read(np.delete(X, 1, 1), text, drop=["column 2"])
    assert_read(np.delete(X, 2, 1), text, drop=["Header 2"])
    assert_read(X, pd.DataFrame(X).to_csv(), drop=[1])


def test_a_row_with_no_values_is_never_skipped_without_a_word():
    text = pd.DataFrame([*X[:2], [NAN] * 3, *X[2:]]).to_csv(index=False)
    assert "Line 4 has no values and is skipped." in splits(text).as_read
    with pytest.raises(UserError, match="line 4 has no values"):
        splits(text, missing="refuse")


def test_one_column_may_have_a_space_in_its_name():
    assert_read([[0.5], [1.5]], "my value\n0.5\n1.5\n", fields={"x": "my value"})


def test_a_quote_that_isnt_closed_swallows_no_rows():
    with pytest.raises(UserError, match=r"line 3 .* a quote isn't closed"):
        splits('a,name\n0.5,ann\n1.5,"bo\n2.5,cy\n', **NAME)


def outcome(text, **keys):
    """The points, after following one refusal's advice to drop."""
    try:
        return splits(text, test=0, **keys).train
    except UserError as error:
        if "header: true if the columns have names" in str(error) and not keys:
            return outcome(text, header=True)
        advice = re.search(r"with drop: (\[.*?\])", str(error))
        assert advice and "drop" not in keys, error
        return outcome(text, drop=yaml.safe_load(advice[1]), **keys)


@given(
    st.sampled_from([(256, 25), (17, 64), (2, 36), (5, 25), (5, 26), (5, 50), (0, 9), (0, 16)]),
    st.sampled_from(["index", "label", "name", "bare label"]),
    *[st.booleans()] * 2,
    st.integers(0, 99),
)
def test_following_the_advice_gives_the_clean_files_points(kind, extra, last, numbered, seed):
    (levels, width), random = kind, np.random.default_rng(seed)
    x = random.integers(levels, size=(60, width)) if levels else random.random((60, width))
    frame = pd.DataFrame(x, columns=None if numbered else [f"q{i}" for i in range(width)])
    assert_read(x, frame.to_csv(index=False))
    values = np.arange(60) * 7 % 10
    if extra == "bare label":
        assume(width in (9, 16, 25, 36, 64))  # beside any other counts, it can't be told
        frame = pd.DataFrame(np.c_[x, values] if last else np.c_[values, x])
        text = frame.to_csv(index=False)
    else:
        if extra != "index":
            frame.insert(width * last, extra, values if extra == "label" else [*"ab"] * 30)
        text = frame.to_csv(index=extra == "index")
    np.testing.assert_array_equal(outcome(text), np.float32(x))


def test_thousands_never_takes_the_point_out_of_a_fraction():
    with pytest.raises(UserError, match=r"line 3, column 1 .*'1\.5'"):
        splits("a;b\n1.500;2\n1.5;3\n", thousands=".", drop=[])


@pytest.mark.parametrize(
    "name", ["red; ripe", "a|b", "a\tb", '"b, c; d"', '"two\nlines"', "5'11\""]
)
@pytest.mark.parametrize("count", [1, -1])
def test_another_separator_in_a_column_of_text(name, count):
    rows = "".join(f"who,{row}" for row in ROWS).replace("who", name, count)
    assert_read(X, "name,a,b,c\n" + rows, **NAME)


@pytest.mark.parametrize("saved", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["Größe", "T (°C)", "µg", "Preis €"])
def test_a_header_is_found_in_each_usual_encoding(saved, name):
    rows = "".join(f"7.5E+00,{a:.2E},{b:.2E},{c:.2E}\r\n" for a, b, c in X)
    assert_read(X, f"{name},a,b,c\r\n{rows}", saved, drop=[name])


def test_another_encoding_is_asked_for():
    text = "имя,a,b,c\n" + NAMED
    assert_read(X, text, "cp1251", drop=[1])
    with pytest.raises(UserError, match="set encoding"):
        splits(text, "cp1251", drop=["имя"])
    assert_read(X, text, "cp1251", drop=["имя"], encoding="windows-1251")
    with pytest.raises(UserError, match="set encoding"):
        splits(PLAIN, "utf-16-le")  # which has no byte-order mark
    assert_read(X, PLAIN, "utf-16-le", encoding="utf-16-le")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"separator": "x"}, "data.separator: must be one of"),
        ({"decimal": ",", "thousands": "comma"}, "the same mark"),
        ({"encoding": "base64"}, "is no encoding"),
        ({"path": "x.npy", "decimal": ","}, "decimal is for a table"),
        ({"path": None, "name": "digits", "separator": ","}, "separator doesn't apply"),
    ],
)
def test_a_wrong_key_is_explained(keys, message):
    np.save("x.npy", X)
    with pytest.raises(UserError, match=message):
        load_study({"experiments": {"e": {"model": "vae", "data": {"path": "x.csv"} | keys}}})


# The fingerprints are those that commit 140f9cd gives.
@pytest.mark.parametrize(
    ("text", "saved", "drop", "fingerprint"),
    [
        ("a,b\n0.1,1e-3\n0.25,-2\n0.7,3.5\n", "utf-8", None, "5d89054b7501762f"),
        (
            "Plot 7;;\r\nname;Größe;b\r\nann;0,5;1,25\r\nbo;1,5;-2,75\r\ncy;2,5;0,125\r\n",
            "utf-16",
            ["name"],
            "48d4112653d89f5f",
        ),
        (
            "# a b\n1.000000000000000056e-01 2\n# again\n-0 0.5\n3.5 1\n",
            "utf-8",
            None,
            "a967c6f8c6c8e895",
        ),
        ("a,b\n-0,1\n1,-0\n0,3\n", "utf-8", [], "a99b79fb544b7c1d"),
        ("0,1,2\n0.5,1.5,2\n0.25,0,2.5\n4,2,1\n", "utf-8-sig", None, "78c87955542ba9a7"),
        ("a;b\n2.256;0.042\n1.980;5.877\n3.104;6.310\n", "utf-8", None, "d465866d803d5807"),
        ("a,b\n-,-\n0.5,1.5\n2.5,0.25\n1,2\n", "utf-8", None, "2137b144ac5bd7c2"),
    ],
)
@pytest.mark.parametrize("block", [8, table.BLOCK])
def test_a_file_keeps_its_released_fingerprint(text, saved, drop, fingerprint, block, monkeypatch):
    monkeypatch.setattr(table, "BLOCK", block)
    assert splits(text, saved, drop=drop).fingerprint == fingerprint


def test_the_keys_for_a_csv_start_no_new_run():
    def digest(text, **keys):
        Path("x.csv").write_text(text)
        experiment = {"model": "vae", "data": {"path": "x.csv"} | keys, "train": {}}
        return Grid(load_study({"experiments": {"e": experiment}}).config).trainings[0].digest

    keys = {"header": False, "separator": ";", "decimal": ",", "thousands": ".", "comments": True}
    other = PLAIN.replace(",", ";").replace(".", ",")
    assert digest(PLAIN) == digest(other, encoding="cp1252", **keys) != digest(PLAIN, header=True)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["ann", "b, c", 'say "hi"', "two\nlines", "Größe"]),
            st.sampled_from(["1", "-0", "2.5", "1e-3", "?"]),
            st.integers(-9, 2**40),
        ),
        min_size=2,
        max_size=9,
    ),
    st.integers(8, 60),
)
def test_blocks_give_what_pandas_gives_for_the_whole_file(rows, block):
    data = pd.DataFrame(rows, columns=["name", "a", "b"]).to_csv(index=False).encode()
    whole = pd.read_csv(io.BytesIO(data), na_values="?")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "BLOCK", block)
        one, other = (table.Csv(io.BytesIO(data), Dialect(header=True), "keep") for _ in range(2))
        points, columns = (
            table_points(one, ["name"], ["a", "b"]),
            table_columns(other, ["name", "b"]),
        )
    expected = whole[["a", "b"]].to_numpy(float).astype(np.float32)
    np.testing.assert_array_equal(points, expected, strict=True)
    # A fingerprint has the sign of a zero. pandas drops it from whole numbers that have gaps.
    assert whole["a"].hasnans or points.tobytes() == expected.tobytes()
    assert {k: v.tolist() for k, v in columns.items()} == whole[["name", "b"]].to_dict("list")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0.5,x,1", "line 43, column 2"),
        ("0.5,1,1,1", "line 43 has 4 values"),
        ("0.5,1", "line 43, column 3.* missing"),
    ],
)
def test_a_fault_in_a_later_block_has_its_line(row, message, monkeypatch):
    for block in range(64, 100, 5):
        monkeypatch.setattr(table, "BLOCK", block)
        with pytest.raises(UserError, match=message):
            splits(f"a,b,c\n{PLAIN * 5}\n{PLAIN * 5}{row}\n{PLAIN}")
