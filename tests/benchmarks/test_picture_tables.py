"""The picture tables' machinery, on data small enough for a test."""

import numpy as np
import pytest

from benchmarks.boundary import tables
from benchmarks.boundary.studies import Study
from benchmarks.boundary.timing import timing
from benchmarks.boundary.trials import Trials
from benchmarks.pictures import split
from benchmarks.thesis import mnist
from benchmarks.verdicts.cases import Case, Setup
from tests.support import samples
from unlearnd.contracts import methods as m
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.engine.training.rows import Rows


@pytest.fixture
def case(tmp_path):
    file = samples.save(tmp_path, samples.blobs(500, 600) | {"classes": list("abcd")})
    recipe = Recipe(lr=0.01, epochs=10)
    setup = Setup(tmp_path, lambda: split(file, 400, 200, 400), Mlp(), Preprocessing(), recipe)
    return Case("class", setup, lambda _: ForgetRule(classes=[1]), 1)


def test_validation_and_test_rows_are_apart(case):
    assert case.setup.dataset.summary.rows.model_dump() == {"train": 400, "val": 200, "test": 400}
    assert len(np.unique(case.setup.dataset.inputs, axis=0)) == 1000


def test_settings_are_chosen_without_a_test_row(case, monkeypatch):
    read, take = [], Rows.take

    def spy(rows, positions):
        read.extend(rows.index[positions.numpy()])
        return take(rows, positions)

    monkeypatch.setattr(Rows, "take", spy)
    grid = [m.BoundaryShrink(lr=lr) for lr in (0, 1e30, 0.01)]
    assert Trials(case).choose(grid) == grid[2]
    assert case.setup.dataset.split("val")[read].any()
    assert not case.setup.dataset.test[read].any()


def test_work_is_counted_in_rows_trained_on(case):
    assert Trials(case).method(m.Finetune(epochs=3)).work == pytest.approx(3 * 300)


def test_a_second_run_prints_the_same_tables_and_computes_nothing(case, capsys):
    kinds = (m.NegativeGradient, m.BoundaryShrink, m.BoundaryExpand, m.Finetune)
    study = Study("Blobs", [case], {kind().name: [kind(lr=0.01)] for kind in kinds})

    def printed():
        tables.comparison(study)
        tables.sweeps(study)
        return capsys.readouterr()

    first, second = printed(), printed()
    assert (second.out, second.err) == (first.out, "")
    rows = {line.split(" | ")[0]: line.split(" | ") for line in first.out.splitlines()}
    assert float(rows["| original"][4]) > 90
    assert float(rows["| retrained"][4]) == 0
    timing(study)
    assert "| 1.0 | 1 of 10 epochs |" in capsys.readouterr().out


def test_the_mnist_table_scores_the_rate_that_won_on_validation(tmp_path, capsys):
    arrays = samples.blobs(400, 600, classes=8) | {"classes": list("01234567")}
    file, recipe = samples.save(tmp_path, arrays), Recipe(lr=0.01, epochs=10)
    size = mnist.Size(
        (400, 200, 400), recipe, 2, rates=[0, 0.1], choosing_runs=1, runs=2, held_out=2
    )
    setup = Setup(tmp_path, lambda: split(file, *size.rows), Mlp(), Preprocessing(), recipe)
    mnist.show(mnist.Study(setup, size))
    first = capsys.readouterr().out
    assert all(f"| {name} | 0.1 |" in first for name in ("finetune", "regret", "fanchuan"))
    mnist.show(mnist.Study(setup, size))
    assert tuple(capsys.readouterr()) == (first, "")
