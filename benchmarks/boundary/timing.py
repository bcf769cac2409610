"""Time against retraining, for the chosen settings. Never cached: run it on a quiet machine."""

import time

from benchmarks.boundary.studies import Study
from benchmarks.boundary.trials import AUTO, Trials
from benchmarks.pictures import print_table
from unlearnd.contracts.methods import ConcreteMethod, Retrain
from unlearnd.engine.methods import apply_method
from unlearnd.engine.run import UnlearningRun


def timing(study: Study) -> None:
    """A method that trains on the retained rows runs for one epoch, and its time is scaled up."""
    trials = Trials(study.cases[0])
    case, original = trials.case, trials.case.setup.original()
    chosen = [trials.choose(grid) for grid in study.grids.values()]

    def timed(params: ConcreteMethod) -> tuple[float, str]:
        epochs = getattr(params, "epochs", 1) if "retain_rows" in params.needs else 1
        brief = params.model_copy(update={"epochs": 1}) if epochs > 1 else params
        began = time.perf_counter()
        apply_method(original, case.inputs, brief)
        return (time.perf_counter() - began) * epochs, f"1 of {epochs} epochs" * (epochs > 1)

    timed(study.grids["negative_gradient"][0].model_copy(update={"epochs": 1}))  # warms torch up
    times = {p.name: timed(p) for p in (Retrain(epochs=case.setup.recipe.epochs), *chosen)}
    times["auto"] = UnlearningRun(case.auditor()).unlearn(AUTO).outcome.seconds.unlearn, ""
    print_table(
        f"{study.name}: time",
        ["Method", "Seconds", "Times faster than retraining", "Timed"],
        (
            [name, f"{seconds:.1f}", f"{times['retrain'][0] / seconds:.1f}", part or "whole"]
            for name, (seconds, part) in times.items()
        ),
    )
