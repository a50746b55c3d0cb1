"""Writes config/schema.json, for editors: python tests/config_schema.py

The keys come from the config's classes, and their descriptions from the tables of config/README.md.
"""

import json
import re

from helpers import ROOT
from pydantic.json_schema import GenerateJsonSchema

from snrbench.compare.suite.tasks import TASKS
from snrbench.core.estimator_records import BUILT_IN
from snrbench.pipeline.config.data import NAMES
from snrbench.pipeline.config.schema import Config

SCHEMA = ROOT / "config" / "schema.json"
# Under which heading of the README, and under which paragraph of it, a class's keys stand.
PLACES = {
    "Config": "## Top level",
    "Cluster": "## Top level",
    "Experiment": "## An experiment",
    "GaussianModel": "`name: gaussian`",
    "VaeModel": "`name: vae`",
    "GmmModel": "`name: gmm`",
    "SbnModel": "`name: sbn`",
    "CategoricalModel": "`name: categorical`",
    "OwnModel": "`name: my_model.py:MyModel`",
    "DataSet": "## `data`",
    "Train": "## `train`",
    "Run": "A run has",
    "Objective": "A run has",
    "Snr": "## `snr`",
    "Evaluate": "## `evaluate`",
    "Advice": "## `advice`",
    "TrialSection": "`trial` has",
    "Suite": "## The keys",
}
PAGES = {"Suite": "docs/suite.md"}  # the others are in config/README.md
MODELS = [name for name in PLACES if name.endswith("Model")]
# YAML 1.1 leaves 1e-3 as text, and no YAML reads 2/3 as a number.
NUMBER = {"type": "string", "pattern": r"^[-+]?\.?[0-9]"}


def descriptions(start, page="config/README.md"):
    """Each key's meaning and default, from the first table after `start`."""
    text = (ROOT / page).read_text(encoding="utf-8").split(f"\n{start}", 1)[1]
    text = re.sub(r"\[[^]]*\]\(\.\./(.*?)\)", r"\1", text)  # an editor shows a link's path
    before, table = re.match(r"(?s)(.*?)\n\n(\|.*?)\n\n", text).groups()
    found = {"name": start + before.replace("\n", " ")} if start.startswith("`name") else {}
    for row in table.splitlines()[2:]:
        keys, *default, meaning = (cell.strip() for cell in row.strip("|").split("|"))
        sentences = [meaning, *(f"Default: {value}" for value in default if value)]
        for key in re.findall(r"`(?:cluster\.)?(\w+)`", keys):
            found.setdefault(key, ". ".join(filter(None, sentences)))
    return found


class AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False

    def nullable_schema(self, schema):
        return self.generate_inner(schema["schema"])


def either(*schemas):
    flat = [one for schema in schemas for one in schema.get("anyOf", [schema])]
    return {"anyOf": [one for i, one in enumerate(flat) if one not in flat[:i]]}


def as_typed(schema, key):
    if schema.get("type") == "array":
        item = as_typed(schema["items"], key)
        return either(item, {"type": "array", "items": item})
    if key == "tasks":
        return {"enum": list(TASKS)}
    if key in ("estimator", "estimators", "against"):
        return either({"enum": list(BUILT_IN)}, {"type": "string"})
    if key in ("fields", "binarize", "divide_by"):  # one value, or one for each field
        plain = {"fields": [], "binarize": ["boolean", "array"], "divide_by": ["number", "string"]}
        return {"type": plain[key] + ["object"] * (key != "binarize")}
    if key in ("drop", "keep"):
        return {"type": ["string", "integer"]}
    if schema.get("type") in ("integer", "number"):
        bounds = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}
        bounds |= {"lt": "exclusiveMaximum"}
        number = {bounds.get(word, word): value for word, value in schema.items()}
        return either(number, NUMBER, *[{"const": "auto"}] * (key == "replicates"))
    return schema


def build():
    root = Config.model_json_schema(schema_generator=AsTyped)
    sections = root.pop("$defs")
    del sections["Code"], sections["JsonValue"]
    for name, section in {"Config": root, **sections}.items():
        meanings = descriptions(PLACES[name], PAGES.get(name, "config/README.md"))
        meanings.setdefault("suite", "The benchmark suite, in place of experiments: docs/suite.md")
        for word in ("title", "description", "required"):
            section.pop(word, None)
        section["additionalProperties"] = name == "OwnModel"
        for key, given in section["properties"].items():
            given = {word: value for word, value in given.items() if word != "default"}
            schema = {} if key in ("code", "args") else as_typed(given, key)
            if name in MODELS and given.get("type") in ("integer", "number"):
                schema = either(schema, {"type": "array", "items": schema})  # a sweep
            if key in ("data", "snr", "train", "evaluate", "advice", "suite"):
                schema = either(schema, {"type": "string" if key == "data" else "null"})
            if key == "trial":
                schema = either(schema, {"enum": [None, True]})
            section["properties"][key] = {"description": meanings[key], **schema}
        if name in MODELS:
            section["required"] = ["name"]

    sections["OwnModel"]["properties"]["name"]["pattern"] = ":"
    experiment, data = sections["Experiment"], sections["DataSet"]["properties"]
    names = [sections[name]["properties"]["name"].get("const") for name in MODELS[:-1]]
    experiment["required"] = ["model"]
    experiment["properties"]["model"] = {
        "description": experiment["properties"]["model"]["description"],
        "anyOf": [
            {"enum": names},
            {"type": "string", "pattern": ":"},
            *({"$ref": f"#/definitions/{name}"} for name in MODELS),
        ],
    }
    data["name"] |= either({"enum": list(NAMES)}, {"pattern": ":"})
    root["properties"]["experiments"]["propertyNames"] = {"pattern": "^[A-Za-z0-9_-]{1,100}$"}
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "snrbench config"}
    text = json.dumps(draft | root | {"definitions": sections}, indent=1, ensure_ascii=False)
    return text.replace("#/$defs/", "#/definitions/") + "\n"


if __name__ == "__main__":
    SCHEMA.write_text(build(), encoding="utf-8")
