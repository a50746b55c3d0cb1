"""Reading a file takes at most three times its array, and one past a limit takes next to none."""

import gzip
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from snrbench.core import limits
from snrbench.core.errors import UserError
from snrbench.core.streams import stream
from snrbench.data import table
from snrbench.data.sources import Source

FIXED = 2**21  # bytes, with the small blocks of these tests
X = np.random.default_rng(0).random((100, 20))


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(table, "BLOCK", 2**12)
    np.savetxt("small.csv", X, "%.9f", ",")
    Source("file", path="small.csv").load()  # so that no import is counted


@pytest.fixture
def peak():
    """Gives the most bytes held since it was last called."""

    def since():
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        return most

    tracemalloc.start()
    yield since
    tracemalloc.stop()


def write(name, times):
    rows = Path("small.csv").read_bytes() * times
    if ".csv" in name:
        Path(name).write_bytes(gzip.compress(rows, 0) if name.endswith(".gz") else rows)
    else:
        points = np.tile(X, (times, 1))
        save = np.savez if name.endswith(".npz") else np.save
        save(name, points.reshape(-1, 1) if name == "column.npy" else points)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("x.csv", {}),
        ("x.csv", {"fields": {"x": [*map(str, range(1, 20))], "y": "20"}}),
        ("x.npy", {"divide_by": 2}),
        ("x.npz", {}),
        ("column.npy", {}),
    ],
)
def test_reading_takes_at_most_three_times_the_array(name, keys, peak):
    write(name, 300 if name == "x.csv" else 1500)
    peak()
    data = Source("file", path=name, **keys).load()
    assert peak() < 3 * (data.train.nbytes + data.test.nbytes) + FIXED


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.npy", "x.npz"])
def test_a_file_past_the_limit_is_refused_without_being_held(name, peak, monkeypatch):
    write(name, 500)
    monkeypatch.setattr(limits, "FILE_VALUES", 500 * X.size - 1)
    peak()
    with pytest.raises(UserError, match=r"number of values.* past the limit"):
        Source("file", path=name).read()
    assert peak() < 4 * 500 * X.size  # its array, in float32


def test_a_file_of_one_long_line_is_refused(monkeypatch):
    Path("x.csv").write_text("0.5," * 10**5)
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    with pytest.raises(UserError, match=r"a line's length .* past the limit"):
        Source("file", path="x.csv").read()


@pytest.mark.parametrize("features", [1, 3])
def test_shuffling_in_place_keeps_the_released_order(features):
    points = np.float32(X[:, :features])
    np.save("x.npy", np.asfortranarray(points))
    train, test, *_ = Source("file", path="x.npy").read()
    order = stream(0, "split").permutation(len(points))
    np.testing.assert_array_equal(np.concatenate([train, test]), points[order])


CAPPED = """
import resource
import snrbench.data.table_arrays
from snrbench.data.sources import Source
held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 2 * 10**8,) * 2)
Source("file", path="x.csv.gz").read()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_real_limit_under_a_cap_on_memory():
    rows = gzip.compress((b"0.5," * 99 + b"1\n") * 10**4)
    Path("x.csv.gz").write_bytes(rows * (limits.FILE_VALUES // 10**6 + 1))
    done = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert "past the limit of 100,000,000" in done.stderr
