"""A user's file gets the modules that lie beside it, whatever else has been imported."""

import sys
from importlib import import_module

import pytest

from snrbench import UserError
from snrbench.plugins.code import Named, load_code, locate_code

# Each way in which the function `value` may come by its folder's VALUE.
IMPORTS = {
    "plain": "import helper\ndef value(): return helper.VALUE",
    "from": "from helper import VALUE\ndef value(): return VALUE",
    "when called": "def value():\n import helper\n return helper.VALUE",
    "when a neighbour is called": "from lazy import value",
    "package": "import kit.inner\ndef value(): return kit.inner.VALUE",
    "relative": "from kit import VALUE\ndef value(): return VALUE",
    "package without __init__": "from bare import inner\ndef value(): return inner.VALUE",
    "own path first": "import sys, os\nsys.path.insert(0, os.path.dirname(__file__))\n"
    "import helper\ndef value(): return helper.VALUE",
}


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("helper", None)


def write(folder, value, main):
    files = dict.fromkeys(("helper.py", "kit/inner.py", "bare/inner.py"), f"VALUE = {value}")
    files |= {"kit/__init__.py": "from .inner import VALUE", "lazy.py": IMPORTS["when called"]}
    for name, text in (files | {"main.py": main}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "main.py"


def load(file, name="value"):
    named = Named(str(file), name)
    return load_code(named, locate_code(named))


@pytest.mark.parametrize("main", IMPORTS.values(), ids=IMPORTS)
def test_each_folder_has_its_own_modules_and_an_edit_is_seen(tmp_path, main):
    functions = [load(write(tmp_path / f"folder {value}", value, main)) for value in (1, 2)]
    assert [function() for function in functions] == [1, 2]
    assert load(write(tmp_path / "folder 1", 3, main))() == 3


def test_the_files_of_one_folder_share_a_module(tmp_path):
    first = write(tmp_path, [], IMPORTS["plain"])
    (tmp_path / "second.py").write_text(IMPORTS["from"])
    assert load(first)() is load(tmp_path / "second.py")()


def test_the_callers_module_is_used_only_if_it_is_the_one_beside_the_file(tmp_path):
    here, there = (write(tmp_path / name, 1, IMPORTS["plain"]) for name in ("here", "there"))
    sys.path.insert(0, str(here.parent))
    import_module("helper").VALUE = 5
    assert [load(there)(), load(here)()] == [1, 5]


def test_a_library_comes_before_a_file_or_folder_of_its_name(tmp_path):
    main = write(tmp_path, 1, "import json, numpy, time\nvalue = json, numpy, time")
    (tmp_path / "numpy").mkdir()
    for name in ("json.py", "time.py"):
        (tmp_path / name).touch()
    assert load(main) == tuple(map(import_module, ("json", "numpy", "time")))


def test_a_mistake_in_a_neighbour_is_named_by_its_line(tmp_path):
    with pytest.raises(UserError, match=r"at helper\.py, line 1: ZeroDivisionError"):
        load(write(tmp_path, "1 / 0", IMPORTS["plain"]))
