"""The suite's stored results, and what they say of the forecast.

python -m benchmarks.suite store FOLDER   keeps the results of the finished study in FOLDER
python -m benchmarks.suite predict        writes the tables and chart of what-predicts-training.md
"""

import argparse
import os
import re
import sys
from pathlib import Path

import altair as alt
import pandas as pd
import vl_convert
from tabulate import tabulate

from snrbench.core.errors import UserError
from snrbench.jobs.checkpoints import read_checkpoint
from snrbench.jobs.current import is_current
from snrbench.plan.suite import suite_page
from snrbench.store.files import read_dataset, write_text
from snrbench.suite import prediction
from snrbench.suite.prediction import CHOOSING, HELD_OUT
from snrbench.suite.stored import store, stored_results
from snrbench.workflow.saved import saved_plan

PAGE = Path(__file__).parents[1] / "docs" / "what-predicts-training.md"
CHART = PAGE.parent / "figures" / "what-predicts-training.svg"
_NAMES = {"snr": "SNR", "snr_total": "total SNR", "theta": "θ", "phi": "φ"}


def store_study(folder: Path) -> None:
    os.chdir(folder)
    config = saved_plan().study.config
    if not config.suite or not is_current(job := suite_page(config).board):
        raise UserError(f"{folder} has no finished leaderboard")
    if config.suite.estimators:
        raise UserError("only the built-in estimators are stored. Leave suite.estimators empty")
    models = {
        task.name: read_checkpoint(pilot.training, pilot.training.checkpoint(pilot.epochs[-1]))
        for task in job.tasks
        if (pilot := task.pilot)
    }
    store(read_dataset(job.output), {name: one.state.parameters for name, one in models.items()})


def in_words(rule: str) -> str:
    def words(quantity: str) -> str:
        name, _, role = quantity.rpartition("_")
        return f"{_NAMES.get(name, name)}({_NAMES[role]})" if name else "the forecast"

    return " + ".join(map(words, rule.split(" + ")))


def _table(rows: pd.DataFrame, corner: str) -> str:
    cells = rows.map(lambda one: "–" if pd.isna(one) else f"{one:z.2f}".replace("-", "−"))
    return str(tabulate(cells, [corner, *rows.columns], "github", disable_numparse=True))


def tables() -> dict[str, str]:
    """The page's tables, by the names in its comments."""
    quantities, rules, limits = prediction.correlations(stored_results())
    chosen, ceilings = prediction.chosen_rule(rules, limits), limits.loc["ceiling"]
    usable = [one for one in CHOOSING if ceilings[one] >= prediction.LEAST_CEILING]
    scores = pd.concat([rules.fillna(0).rename(index=in_words), ceilings.to_frame("ceiling").T])
    means = {
        "choosing": scores[usable].mean(axis=1),
        "held out": scores[list(HELD_OUT)].mean(axis=1),
    }
    by_rule = pd.concat([pd.DataFrame(means), scores[list(HELD_OUT)]], axis=1)
    by_rule = by_rule.drop("ceiling").sort_values("choosing", ascending=False, kind="stable")
    by_rule.loc["the seeds' ceiling"] = [
        *(one["ceiling"] for one in means.values()),
        *ceilings[list(HELD_OUT)],
    ]
    by_rule = by_rule.rename(index={in_words(chosen): f"**{in_words(chosen)}**"})
    by_task = pd.concat([limits.loc[["ceiling"]], quantities.rename(index=in_words)]).T
    by_task.index = [f"{one} ({limits.loc['choices', one]:.0f})" for one in by_task.index]
    return {"rules": _table(by_rule, "rule"), "quantities": _table(by_task, "task (choices)")}


def chart() -> str:
    quantities, rules, limits = prediction.correlations(stored_results())
    chosen = prediction.chosen_rule(rules, limits)
    shown = {
        f"rule: {in_words(one)}": rules.loc[one] for one in dict.fromkeys([chosen, "forecast"])
    }
    shown = {"the seeds' ceiling": limits.loc["ceiling"]} | shown
    values = pd.concat([pd.DataFrame(shown).T, quantities.rename(index=in_words)])
    cells = values.rename_axis("row").reset_index().melt("row", var_name="task").dropna()
    scale = alt.Scale(domain=[-1, 0, 1], range=["#e69f00", "#ffffff", "#56a0d8"], interpolate="rgb")

    def panel(title: str, tasks: tuple[str, ...], labels: bool) -> alt.LayerChart:
        left = alt.Axis(title=None, labels=labels, ticks=False, labelLimit=300)
        grid = alt.Chart(cells[cells["task"].isin(tasks)]).encode(
            x=alt.X("task:N", sort=tasks, axis=alt.Axis(title=None, labelAngle=-35, ticks=False)),
            y=alt.Y("row:N", scale={"domain": list(values.index)}, axis=left),
        )
        fill = alt.Fill("value:Q", scale=scale, legend=None)
        numbers = grid.mark_text().encode(text=alt.Text("value:Q", format=".2f"))
        layers = grid.mark_rect(stroke="white").encode(fill=fill), numbers
        return alt.layer(*layers, title=title).properties(width=56 * len(tasks), height=300)

    panels = panel("Tasks that chose the rule", CHOOSING, True), panel("Held out", HELD_OUT, False)
    title = alt.Title("Rank correlation with the trained likelihood", anchor="middle")
    both = alt.hconcat(*panels, title=title).configure_axis(labelFontSize=12, domain=False)
    return str(vl_convert.vegalite_to_svg(both.configure_view(stroke=None).to_dict()))


def with_tables(text: str) -> str:
    for name, table in tables().items():
        start, end = f"<!-- {name} -->", "<!-- end -->"
        text = re.sub(f"(?s){start}.*?{end}", f"{start}\n\n{table}\n\n{end}", text)
    return text


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.suite", usage=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("store").add_argument("folder", type=Path)
    commands.add_parser("predict")
    if (given := parser.parse_args()).command == "store":
        return store_study(given.folder)
    write_text(with_tables(PAGE.read_text(encoding="utf-8")), PAGE)
    write_text(chart(), CHART)


if __name__ == "__main__":
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
