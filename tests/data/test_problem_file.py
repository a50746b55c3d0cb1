"""A Gaussian problem's JSON file."""

import json

import numpy as np
import pytest
from helpers import DATA

from snrbench.core.errors import UserError
from snrbench.data.problem_file import read_problem

SMALL = DATA / "gaussian-small.json"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mu": None}, "has no 'mu'"),
        ({"b": [1, 2]}, r"b has shape \(2,\)"),
        ({"x": [[1, 2, 3], [1]]}, "rows of one length"),
        ({"x": [1, 2, 3]}, "list of points"),
        ({"b": [1, None, 3]}, "missing or not finite"),
        ({"variance": -1}, "above 0"),
    ],
)
def test_a_bad_parameter_file_is_explained(tmp_path, change, message):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(json.loads(SMALL.read_text()) | change))
    with pytest.raises(UserError, match=message):
        read_problem(path)


def test_a_key_of_a_parameter_file_is_never_lost_in_silence(tmp_path, capsys):
    path = tmp_path / "one.json"
    path.write_text('{"x": [[1]], "mu": 0, "A": 0.5, "b": [0], "varience": 1}')
    assert read_problem(path)[1]["A"].tolist() == [[0.5]]
    assert "Did you mean 'variance'" in capsys.readouterr().err
    path.write_text(path.read_text().replace("varience", "mu"))
    with pytest.raises(UserError, match=r"one\.json: mu is given twice"):
        read_problem(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_parameter_file_as_people_save_it(tmp_path, encoding):
    content = {key.upper(): value for key, value in json.loads(SMALL.read_text()).items()}
    path = tmp_path / "saved.json"
    path.write_text(json.dumps(content | {"Variance": 0.5}, indent=1), encoding, newline="\r\n")
    model, parameters, x = read_problem(path)
    assert model.variance == 0.5
    np.testing.assert_equal((parameters, x), read_problem(SMALL)[1:])
