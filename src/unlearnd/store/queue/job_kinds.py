"""Registers every kind of job, with its lane and its handler."""

from enum import StrEnum
from typing import Self

from unlearnd.store.db.tables import Lane


class JobKind(StrEnum):
    """A job's `kind`, as it is stored and shown."""

    lane: Lane
    handler: str
    """`module:function` within `unlearnd_worker.handlers`. Only a worker imports it."""
    certified: bool
    """Whether the job may end in a certificate."""

    DATASET = "dataset", "prepare", "dataset:prepare"
    MODEL = "model", "compute", "model:prepare"
    RECOGNISE = "recognise", "prepare", "recognition:run"
    UNLEARN = "unlearn", "compute", "unlearn:run", True
    AUDIT = "audit", "compute", "unlearn:run", True
    PURGE = "purge", "compute", "purge:run", True
    SHARDS = "shards", "compute", "shards:train_part"
    BASELINE = "baseline", "compute", "baselines:make_one"
    BASELINES = "baselines", "compute", "baselines:collect"
    EXPERIMENT_BASELINES = "experiment_baselines", "compute", "experiments:train_baselines"
    EXPERIMENT_RUNS = "experiment_runs", "compute", "experiments:make_runs"
    EXPERIMENT_RERUNS = "experiment_reruns", "compute", "experiments:make_runs"
    EXPERIMENT = "experiment", "compute", "experiments:report"

    def __new__(
        cls, value: str, lane: Lane = "compute", handler: str = "", certified: bool = False
    ) -> Self:
        """Builds a member whose value is the stored kind, with the rest as attributes."""
        kind = str.__new__(cls, value)
        kind._value_, kind.lane, kind.handler, kind.certified = value, lane, handler, certified
        return kind
