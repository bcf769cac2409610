"""The studies of the planes, of verdicts and of boundaries run, at a size fit for a test."""

import ast
import dataclasses
from pathlib import Path

import pytest

import benchmarks
from benchmarks.boundary.trials import Trials
from benchmarks.thesis.planes import Study
from benchmarks.verdicts.controls import impostors
from unlearnd.contracts.methods import Finetune
from unlearnd.engine.audit.verdict import decide
from unlearnd.engine.experiment import summarise
from unlearnd.engine.experiment.summary import choose


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study("moons", "small", tmp_path_factory.mktemp("cache"))
    study.runs = 2
    study.plane = dataclasses.replace(study.plane, epochs=5)
    setup = study.case.setup
    setup.recipe = setup.recipe.model_copy(update={"epochs": 5, "batch_size": 128, "lr": 0.03})
    return study


@pytest.mark.smoke
def test_every_name_that_a_benchmark_imports_from_the_package_exists():
    imports = {
        ast.unparse(node)
        for path in Path(benchmarks.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("unlearnd")
    }
    assert len(imports) > 50
    for statement in sorted(imports):
        exec(statement, {})


def test_the_thesis_benchmark(study):
    for method in ("finetune", "regret", "fanchuan"):
        records = study.sweep(study.settings(method, lr=[0.001, 0.01]), range(2))
        chosen = records[choose(records)[0]]
        assert summarise(method, chosen.runs).metric.mean > 0
    assert all(study.trials.measure(model).error is None for model in study.retrained)
    (setting,) = study.settings("finetune", lr=[0.01])
    assert len(study.by_other_baselines(setting, range(2))) == study.runs


def test_the_verdicts_benchmark(study):
    """Uses the auditor as `benchmarks.verdicts.tables` does."""
    case = study.case
    auditor = case.auditor(policy="outputs")
    baseline = auditor.predictions_of(case.retrained(0))
    suite = auditor.suite(baselines=[baseline], pool=case.setup.pool())
    for _, model in impostors(case.setup.original(), case.inputs):
        checks, _ = suite.assess(auditor.predictions_of(model))
        assert decide(checks, "outputs")[0] in ("passed", "failed", "inconclusive")


def test_the_boundary_benchmark(study):
    trials = Trials(study.case)
    column = trials.method(trials.choose([Finetune(lr=0.01, epochs=1)]))
    assert column.work > 0
