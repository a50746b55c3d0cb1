"""The config's suite section, and the experiments that its tasks stand for."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from snrbench.compare.suite.tasks import BATCH_SIZE, SIZES, TASKS, Task
from snrbench.core.errors import UserError, folded, unknown
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import labelled, table_order
from snrbench.pipeline.config.fields import Distinct, EstimatorLabel, Listed, Section, Text, lower

# The top-level keys that would change the suite's results, and the values that it has for them.
FIXED: dict[str, Any] = {"backends": ("torch",), "seed": 0, "dtype": "float32"}


def _task(typed: str) -> str:
    if (name := {folded(name): name for name in TASKS}.get(folded(typed))) is None:
        raise unknown("task", typed, TASKS)
    return name


def _plainest(label: str) -> str:
    """A built-in estimator with its default options is the one that the suite has anyway."""
    one = labelled(label)
    return one.name if one.key == labelled(one.name).key else label


def _built_in(label: str) -> str:
    if label not in BUILT_IN:
        raise UserError(f"{label} is yours or has options. List it under suite.estimators")
    return label


Label = Annotated[EstimatorLabel, AfterValidator(_plainest)]


class Suite(Section):
    estimators: Listed[Label] = ()
    size: Annotated[Literal["small", "full"], BeforeValidator(lower)] = "small"
    tasks: Distinct[Annotated[Text, AfterValidator(_task)]] = TASKS
    against: Listed[Annotated[Label, AfterValidator(_built_in)]] = tuple(BUILT_IN)
    stored: bool = True

    @property
    def chosen(self) -> dict[str, Task]:
        return {name: task for name, task in SIZES[self.size].items() if name in self.tasks}

    @property
    def labels(self) -> tuple[str, ...]:
        """The leaderboard's estimators."""
        baselines = (task.baseline for task in self.chosen.values())
        return tuple(sorted({*self.estimators, *self.against, *baselines}, key=table_order))

    def experiments(self) -> dict[str, dict[str, Any]]:
        """Each trains the model on which the gradients are measured, and lists all estimators."""
        return {experiment_name(name): self._experiment(one) for name, one in self.chosen.items()}

    def _experiment(self, task: Task) -> dict[str, Any]:
        (M, K), (Ms, Ks) = task.splits[0], zip(*task.splits, strict=True)
        train = {
            "runs": {"estimator": task.baseline, "M": M, "K": K},
            "epochs": task.epochs // 2,
            "batch_size": BATCH_SIZE,
            "learning_rate": task.rates[len(task.rates) // 2],
        }
        snr = {"estimators": self.labels, "M": Ms, "K": Ks, "max_samples": M * K}
        return {"model": task.model, "data": task.data, "train": train, "snr": snr}


def experiment_name(task: str) -> str:
    return f"suite-{task}"
