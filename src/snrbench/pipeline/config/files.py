"""Reading config files, and laying one over another."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit, folded
from snrbench.data.formats import reading
from snrbench.pipeline.config.data import data_shorthand
from snrbench.pipeline.config.fields import Dotted

_TAG = "tag:yaml.org,2002:"
_ALL_DEFAULTS = (
    "snr",
    "train",
    "trial",
    "evaluate",
)  # sections that ask for jobs, even with nothing under them


class _Loader(yaml.SafeLoader):
    """Checks the limits as it reads, and takes a value as its writer meant it."""

    def __init__(self, text: str):
        super().__init__(text)
        self.depth = self.values = 0
        self.extents: dict[yaml.Node, tuple[int, int]] = {}  # the values in a node, and its height

    def compose_node(self, parent: Any, index: Any) -> Any:
        line, alias = self.peek_event().start_mark.line + 1, self.check_event(yaml.AliasEvent)
        before, self.values, self.depth = self.values, self.values + 1, self.depth + 1
        _check_depth(line, self.depth)
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if not alias:
            height = 1 + max((self.extents[child][1] for child in _children(node)), default=0)
            self.extents[node] = self.values - before, height
            _check_keys(node)
            _check_commas(node)
        elif node not in self.extents:
            raise UserError(f"line {line:,}: this alias lies inside its own anchor. Remove it")
        self.values = before + self.extents[node][0]
        _check_depth(line, self.depth + self.extents[node][1])
        what = f"line {line:,}: the number of keys and values, with aliases expanded,"
        check_limit(what, self.values, limits.CONFIG_VALUES, "Split the study")
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """A key is text, so an experiment may be called `off` or `010`."""
        self.flatten_mapping(node)
        return {
            key.value: {}
            if value.value == "" and folded(key.value) in _ALL_DEFAULTS
            else self.construct_object(value, deep)
            for key, value in node.value
        }

    def whole(self, node: Any) -> Any:
        """YAML would read 010 as eight, and 1:10 as seventy."""
        if ":" in node.value:
            return node.value
        with suppress(ValueError):
            return int(node.value)
        return self.construct_yaml_int(node)

    def real(self, node: Any) -> float:
        value = self.construct_yaml_float(node)
        return Dotted(value) if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", node.value) else value


_Loader.add_constructor(_TAG + "int", _Loader.whole)
_Loader.add_constructor(_TAG + "float", _Loader.real)
_Loader.add_constructor(_TAG + "timestamp", _Loader.construct_yaml_str)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_depth(line: int, depth: int) -> None:
    check_limit(f"line {line:,}: the depth of nesting", depth, limits.CONFIG_DEPTH, "Flatten it")


def _check_keys(node: yaml.Node) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"line {line:,}: a key must be a name. Quote text that has {{ or [")
        if key.value in lines and key.tag != _TAG + "merge":
            first = "" if lines[key.value] == line else f", first on line {lines[key.value]:,}"
            raise UserError(f"line {line:,}: {key.value} is given twice{first}. Keep one")
        lines[key.value] = line


def _check_commas(node: yaml.Node) -> None:
    """Inside brackets or braces, the comma of 1,024 or 0,01 cuts the number in two."""
    for left, right in pairwise(_children(node)):
        scalars = isinstance(left, yaml.ScalarNode) and isinstance(right, yaml.ScalarNode)
        if not scalars or left.style or right.style:
            continue
        joined = f"{left.value},{right.value}"
        # In braces the second half would be a key.
        cut = r"\d+,\d+" if isinstance(node, yaml.MappingNode) else r"([1-9]\d*|0),0\d+"
        if right.start_mark.index == left.end_mark.index + 1 and re.fullmatch(cut, joined):
            raise UserError(
                f"line {left.start_mark.line + 1:,}: YAML reads {joined} as two values. "
                "Write a number without commas, and a decimal with a point"
            )


def _read(path: Path) -> tuple[Any, Any]:
    """The file as it was meant, and as Snakemake reads it."""
    with reading(path):
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
        size = max(len(data), path.stat().st_size)
        check_limit("its size in bytes", size, limits.CONFIG_BYTES, "Split the study")
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise UserError(f"line {line:,} is not UTF-8. Save the file as UTF-8") from None
        try:
            # JSON is valid YAML, except for its tabs and some of its escapes.
            loader = _Loader(text.expandtabs() if text.lstrip().startswith("{") else text)
            if (node := loader.get_single_node()) is None:
                raise UserError("is empty. Give it experiments, or another of the config's keys")
            with suppress(json.JSONDecodeError):
                return _section(json.loads(text)), json.loads(text)
            plain = yaml.constructor.SafeConstructor().construct_document(node)
            return _section(loader.construct_document(node)), plain
        except UserError:
            raise
        except (yaml.YAMLError, ValueError, LookupError) as error:
            raise UserError(_complaint(error)) from None


def _section(content: Any) -> Any:
    if not isinstance(content, dict):
        raise UserError(f"must hold keys and values, as in 'seed: 0', not {content!r:.60}")
    return content


def _complaint(error: Exception) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"is not valid YAML: {str(error).splitlines()[0]}"
    problem, start = str(error.problem), error.context_mark
    within = f", {error.context} from line {start.line + 1:,}" if start else ""
    hint = ". Use spaces, not tabs" if "\\t" in problem else ""
    return f"line {error.problem_mark.line + 1:,} is not valid YAML: {problem}{within}{hint}"


def read_yaml(path: Path) -> Any:
    """A config file's keys and values."""
    return _read(path)[0]


def merge(files: Sequence[Path], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What Snakemake makes of `--configfile` and `--config`."""
    return reduce(_update, [*(_read(file)[1] for file in files), overrides], {})


def layers(merged: Mapping[str, Any], files: Sequence[Path]) -> tuple[dict[str, Any], Any]:
    """The files laid over each other, and what `--config` added to them to make `merged`."""
    meant: dict[str, Any] = {}
    plain: dict[str, Any] = {}
    for first, second in map(_read, files):
        meant, plain = overlay(meant, first), _update(plain, second)
    return meant, _added(merged, plain)


def _update(below: Any, above: Any) -> Any:
    """Merge two configs key by key, as Snakemake does."""
    if not isinstance(above, Mapping):
        return above
    below = below if isinstance(below, Mapping) else {}
    return {**below, **{key: _update(below.get(key), value) for key, value in above.items()}}


def _added(merged: Mapping[Any, Any], below: Mapping[Any, Any]) -> dict[Any, Any]:
    added = {}
    for key, value in merged.items():
        if isinstance(value, Mapping) and isinstance(below.get(key), Mapping):
            if inner := _added(value, below[key]):
                added[key] = inner
        elif key not in below or below[key] != value:
            added[key] = _typed(value)
    return added


def _typed(value: Any) -> Any:
    """`--config` leaves every nested value as text."""
    if isinstance(value, Mapping):
        return {key: _typed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [*map(_typed, value)]
    if isinstance(value, str) and re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d+)?|~|[A-Za-z]+", value):
        return yaml.load(value, _Loader)
    return value


def overlay(below: Any, above: Any, where: tuple[str, ...] = ()) -> Any:
    """A key of `above` replaces that of `below`, however either is spelt. Sections merge."""
    if not isinstance(above, Mapping):
        return above
    if isinstance(below, str) and where[2:] in (("model",), ("data",)):
        below = {"name": below} if where[-1] == "model" else data_shorthand(below)
    below = below if isinstance(below, Mapping) else {}
    # An experiment's name is the user's own: a-b is not a_b.
    spellings = {} if where == ("experiments",) else {folded(key): key for key in below}
    result = dict(below)
    taken = {key for key in above if key in below}
    for typed, value in above.items():
        key = spellings.get(folded(typed), typed)
        key = typed if typed in below or key in taken else key
        taken.add(key)
        result[key] = overlay(below.get(key), value, (*where, folded(key)))
    return result
