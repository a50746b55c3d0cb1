"""Atomic writes."""

import pytest

from snrbench.store.files import atomic


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    path = tmp_path / "result"
    path.write_text("whole")
    with pytest.raises(OSError, match="full"), atomic(path) as temporary:
        temporary.write_text("half")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]
