"""Runs settings on one case: chosen on validation rows, then scored on test rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from benchmarks.pictures import cached
from benchmarks.verdicts.cases import Case
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import Auto, ConcreteMethod
from unlearnd.contracts.report import Accuracies, Findings, Residual, Verdict
from unlearnd.engine.audit import Auditor, CheckSuite
from unlearnd.engine.audit.checks.recovery import check_recovery
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.verdict import decide
from unlearnd.engine.experiment.monitor import SearchMeter
from unlearnd.engine.experiment.retraining import short_retraining
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.work import Meter, counting
from unlearnd.engine.run import UnlearningRun

AUTO = Auto(fallback="none")


class Margin(BaseModel):
    value: float | None
    """Accuracy on the retained validation rows, less that on Df and its validation rows."""


class Column(BaseModel):
    """One model of the main table."""

    findings: Findings
    recovery: Verdict
    """The verdict of the recovery attacks alone."""
    residual: Residual | None
    algorithm: dict[str, Any] = {}
    work: float | None = None


class Trials:
    def __init__(self, case: Case) -> None:
        self.case = case
        self._folder = case.setup.folder / "results" / case.name
        self._best_run: tuple[ConcreteMethod, Predictions, float] | None = None

    @cached_property
    def auditor(self) -> Auditor:
        """For the figures alone, so without the costly checks of the weights."""
        return self.case.auditor(policy="outputs")

    @cached_property
    def _attacks(self) -> CheckSuite:
        """Without a baseline, so that the retrained model is a control."""
        return CheckSuite(self.auditor.context, "weights")

    @property
    def retraining_work(self) -> int:
        return self.case.setup.recipe.epochs * len(self.case.partition.retain)

    def choose(self, grid: Sequence[ConcreteMethod]) -> ConcreteMethod:
        """The first of the settings with the widest margin. Reads no test row and no baseline."""
        best, widest = grid[0], -np.inf
        for params in grid:
            margin = self._cached(params, Margin, lambda p=params, w=widest: self._try(p, w)).value
            if margin is not None and margin > widest:
                best, widest = params, margin
        return best

    def original(self) -> Column:
        return self._cached("original", Column, lambda: self._column(self.auditor.original))

    def retrained(self) -> Column:
        def compute() -> Column:
            model = self.auditor.predictions_of(self.case.retrained(0))
            return self._column(model, work=self.retraining_work)

        return self._cached("retrained", Column, compute)

    def method(self, params: ConcreteMethod) -> Column:
        def compute() -> Column:
            model, work = self._run(params)
            return self._column(model, algorithm=params.model_dump(), work=work)

        return self._cached(params, Column, compute)

    def at_the_cost_of(self, column: Column) -> Column:
        inputs = self.case.inputs
        epochs = column.work / len(inputs.retain)
        return self.method(short_retraining(self.auditor.original.model, inputs, epochs))

    def auto(self) -> Column:
        def compute() -> Column:
            auditor, meter = self.case.auditor(), SearchMeter()
            with counting(meter):
                model, outcome, _ = UnlearningRun(auditor, stages=meter).unlearn(AUTO)
            column = self._column(model, algorithm=outcome.algorithm, work=meter.work)
            return column.model_copy(update={"findings": outcome})

        return self._cached(AUTO, Column, compute)

    def accuracies(self, params: ConcreteMethod) -> Accuracies:
        """For the sweeps. Leaves out the retained training rows, which are most of the cost."""

        def compute() -> Accuracies:
            measured = dict.fromkeys(Accuracies.model_fields)
            try:
                model, _ = self._run(params)
                for rows in ("forget", "retain_test", "forget_test"):
                    measured[rows] = model.accuracy(getattr(self.case.partition, rows))
            except Diverged:
                pass
            return Accuracies(**measured)

        return self._cached(params, Accuracies, compute)

    def _try(self, params: ConcreteMethod, to_beat: float) -> Margin:
        dataset, partition = self.case.setup.dataset, self.case.partition
        forgotten = np.flatnonzero(partition.requested & ~dataset.test)
        try:
            model, work = self._run(params)
            margin = model.accuracy(partition.retain_val) - model.accuracy(forgotten)
        except Diverged:
            return Margin(value=None)
        if margin > to_beat:
            self._best_run = params, model, work
        return Margin(value=margin)

    def _run(self, params: ConcreteMethod) -> tuple[Predictions, float]:
        if self._best_run and self._best_run[0] == params:
            return self._best_run[1:]
        original = self.auditor.original.model
        with counting(meter := Meter()):
            model, _ = apply_method(original, self.case.inputs, params)
        return self.auditor.predictions_of(model), meter.work

    def _column(self, model: Predictions, **fields: Any) -> Column:
        checks, residual = check_recovery(self._attacks.attacker, model)
        recovery, findings = decide(checks, "weights")[0], self.auditor.findings(model)
        return Column(findings=findings, recovery=recovery, residual=residual, **fields)

    def _cached(
        self, what: Auto | ConcreteMethod | str, kind: type[Any], compute: Callable[[], Any]
    ) -> Any:
        name, key = (what, what) if isinstance(what, str) else (what.name, what.model_dump_json())
        return cached(self._folder, name, f"{kind.__name__} {key}", kind, compute)
