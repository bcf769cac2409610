"""What a model predicts. A task owns the loss, the per-row scores, the strata and the utility."""

from unlearnd.contracts.base import TASK_METRICS, Metric, TaskName
from unlearnd.engine.tasks.base import Scores, Task, in_parts
from unlearnd.engine.tasks.classification import Classification
from unlearnd.engine.tasks.generation import Generation
from unlearnd.engine.tasks.multilabel import Multilabel
from unlearnd.engine.tasks.regression import Regression

__all__ = [
    "Classification",
    "Generation",
    "Multilabel",
    "Regression",
    "Scores",
    "Task",
    "in_parts",
    "task_named",
]


def task_named(
    name: TaskName, metric: Metric | None = None, threshold: float | None = None
) -> Task:
    """Builds a dataset's task, judged by `metric` or else by the task's usual one."""
    assert name != "none"  # only `opaque` models have such data
    metric = metric or TASK_METRICS[name][0]
    match name:
        case "classification":
            return Classification(metric, threshold)
        case "multilabel":
            return Multilabel(metric, threshold)
        case "regression":
            return Regression(metric)
        case "generation":
            return Generation(metric)
