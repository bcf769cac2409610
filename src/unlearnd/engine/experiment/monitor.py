"""Follows one run of an experiment: its progress, its scores by epoch, and what it costs."""

import time

from unlearnd.contracts.methods import ConcreteMethod, Retrain
from unlearnd.engine.experiment.measuring import MeasuredRun
from unlearnd.engine.experiment.scoring import Trace
from unlearnd.engine.models.work import Meter, counting
from unlearnd.engine.training.loop import OnStep


class Monitor:
    """An `OnStep` that forwards progress, updates the trace, and times the method alone."""

    def __init__(self, trace: Trace | None, on_step: OnStep) -> None:
        self._trace, self._on_step = trace, on_step
        self._began, self.seconds, self.meter = time.perf_counter(), 0.0, Meter()

    def __call__(self, fraction: float) -> None:
        """Takes a step's progress."""
        self._on_step(fraction)
        if self._trace:
            began = time.perf_counter()
            with counting(None):
                self._trace(fraction)
            self._began += time.perf_counter() - began

    def end(self) -> None:
        """Stops the clock, and takes the last score."""
        self.seconds = time.perf_counter() - self._began
        if self._trace:
            self._trace.end()

    def described(
        self, run: MeasuredRun, resolved: ConcreteMethod, at: int | None = None
    ) -> MeasuredRun:
        """Adds the parameters and the curves to a run's measures. `at` is its place in a stack."""
        epochs = getattr(resolved, "epochs", None)
        if epochs and isinstance(resolved, Retrain):
            epochs *= resolved.fraction or 1
        curves = self._trace.curves(epochs, at) if self._trace and epochs else None
        return run.model_copy(update={"algorithm": resolved.model_dump(), "per_epoch": curves})


class SearchMeter(Meter):
    """Follows a deletion's stages, so as to count `auto`'s search without the final verdict."""

    def begin(self, stage: str) -> None:
        """Pauses the count while the verdict is computed."""
        self.paused = stage == "evaluating"

    def __call__(self, fraction: float) -> None:
        """Ignores progress."""
