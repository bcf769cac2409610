"""One handler for each kind of job.

A handler reads what the job needs, has the child compute, and returns the function that publishes
the result. It changes nothing itself, so an attempt may die at any point.
"""

from collections.abc import Callable

from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers import baselines, experiments, family, purge, unlearn

HANDLERS: dict[str, Callable[[Attempt], Publish]] = {
    "dataset": family.prepare_dataset,
    "model": family.prepare_model,
    "unlearn": unlearn.run,
    "audit": unlearn.run,
    "baseline": baselines.make_one,
    "baselines": baselines.collect,
    "purge": purge.run,
    "experiment_baselines": experiments.train_baselines,
    "experiment_runs": experiments.make_runs,
    "experiment_reruns": experiments.make_runs,
    "experiment": experiments.report,
}
