"""One deletion from start to verdict: run a method, let `auto` choose one, or audit a result."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import Auto, ConcreteMethod, Retrain
from unlearnd.contracts.report import Candidate, Outcome, Search, Seconds
from unlearnd.data.arrays import Mask
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.auto import search, search_and_verdict_rows
from unlearnd.engine.auto.budget import Costs
from unlearnd.engine.auto.proposals import Proposal, Proposer, tolerated_rate
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.methods import apply_method


class Stages(Protocol):
    """Follows progress: the stage that begins, and the share of it that is done."""

    def begin(self, stage: str) -> None: ...
    def __call__(self, fraction: float) -> None: ...


class _Unfollowed:
    def begin(self, stage: str) -> None: ...
    def __call__(self, fraction: float) -> None: ...


class Deletion:
    """Use each instance once: it adds up its own time and candidates."""

    def __init__(
        self,
        auditor: Auditor,
        *,
        layout: Layout | None = None,
        retrain_seconds: float | None = None,
        stages: Stages | None = None,
    ) -> None:
        self._auditor, self._task, self._original = auditor, auditor.task, auditor.original
        self._layout = layout or Layout.of(self._original.model.network)
        self._stages = stages or _Unfollowed()
        self._retrain_seconds = retrain_seconds
        self._seconds = {"unlearn": 0.0, "evaluate": 0.0}
        self._candidates: list[Candidate] = []
        self._search: Search | None = None

    def audit(self, model: Classifier) -> tuple[Observed, Outcome]:
        observed = self._shipped(model) if self._task.forget else self._original
        return self._judged(observed, {"name": "external"})

    def unlearn(
        self,
        algorithm: Auto | ConcreteMethod,
        seed: int = 0,
        worked_before: Sequence[Proposal] = (),
    ) -> tuple[Observed, Outcome]:
        if not self._task.forget:
            return self._judged(self._original, algorithm.model_dump())
        if isinstance(algorithm, Auto):
            return self._auto(algorithm, seed, worked_before)
        with self._timed("unlearn"):
            model, resolved = self._run(algorithm, seed)
        return self._judged(model, resolved.model_dump(), retrained=isinstance(resolved, Retrain))

    def _auto(
        self, auto: Auto, seed: int, worked_before: Sequence[Proposal]
    ) -> tuple[Observed, Outcome]:
        scene, task = self._auditor.scene, self._task
        whole_classes = scene.partition.only_whole_classes
        costs = Costs(self._original.model, task, self._retrain_seconds)
        budget = auto.budget or costs.default_budget(whole_classes)
        may_retrain = auto.fallback == "retrain" and task.blueprint.recipe is not None
        self._search = Search(budget=budget.model_dump(exclude_none=True), retrained_because=None)
        search_rows, verdict_rows = search_and_verdict_rows(scene.dataset)
        judge = self._auditor.judge(held_out=search_rows, short_retraining=None, final=False)

        def retrain(because: str) -> tuple[Observed, Outcome]:
            assert self._search is not None
            self._search.retrained_because = because
            return self.unlearn(Retrain(), seed)

        self._stages.begin("planning")
        with self._timed("unlearn"):
            quick = may_retrain and costs.retraining_is_quick
            powerless = may_retrain and not quick and not judge.has_power()
        if quick:
            return retrain("that takes only seconds")
        if powerless:
            return retrain("no check could have shown that another method forgot the rows")

        with self._timed("unlearn"):
            # The original alone is judged on the verdict's rows here, so no candidate gains by it.
            blind = not (
                may_retrain
                or whole_classes
                or judge.has_power()
                or self._auditor.judge(held_out=verdict_rows).has_power()
            )
            blind_work = costs.allowance(budget, is_default=False) if blind else None
            rate = tolerated_rate(self._original.model)
            proposer = Proposer(task, whole_classes, worked_before, blind_work, rate)
            allowance = costs.allowance(budget, is_default=auto.budget is None)
            best, self._candidates = search(
                judge, proposer, lambda p: self._run(p, seed), allowance
            )
        if may_retrain and (best is None or best.diagnosis.room < 0):
            return retrain("no candidate passed within the budget")
        if best is None:
            raise Diverged("Every candidate diverged. Name a method, with a low `lr`.")
        model, outcome = self._judged(best.model, best.params.model_dump(), held_out=verdict_rows)
        if may_retrain and outcome.verdict != "passed":
            return retrain("the best candidate did not pass on the verdict's held-out rows")
        return model, outcome

    def _run(self, params: ConcreteMethod, seed: int) -> tuple[Observed, ConcreteMethod]:
        self._stages.begin("unlearning")
        began = time.perf_counter()
        model, resolved = apply_method(self._original.model, self._task, params, seed, self._stages)
        if isinstance(params, Retrain):
            self._retrain_seconds = time.perf_counter() - began
        return self._shipped(model), resolved

    def _shipped(self, model: Classifier) -> Observed:
        self._layout.round(model.network)
        return self._auditor.observe(model)

    def _judged(
        self,
        model: Observed,
        algorithm: dict[str, Any],
        *,
        retrained: bool = False,
        held_out: Mask | None = None,
    ) -> tuple[Observed, Outcome]:
        self._stages.begin("evaluating")
        with self._timed("evaluate"):
            findings = self._auditor.findings(
                model, self._stages, retrained=retrained, held_out=held_out
            )
        return model, Outcome(
            **dict(findings),
            algorithm=algorithm,
            search=self._search,
            candidates=self._candidates,
            seconds=Seconds(**self._seconds, retrain=self._retrain_seconds),
        )

    @contextmanager
    def _timed(self, account: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[account] += time.perf_counter() - began
