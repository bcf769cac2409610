"""The tuned path against plain PyTorch."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import samples
from tests.support.small_runs import MLP, points, rows_of, trained
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.methods import Distill
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.checks.utility import check_utility
from unlearnd.engine.audit.context import measured_retain
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.versions import measure_version
from unlearnd.engine.experiment import Trials
from unlearnd.engine.methods import apply_in_place
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.network import Network
from unlearnd.engine.tasks import Classification
from unlearnd.engine.training import device as hardware
from unlearnd.engine.training.device import cpu_quota
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.rows import Rows
from unlearnd.graph.trace.describe import describe


@pytest.mark.parametrize(("scatters", "mixed"), [(False, True), (True, False)])
def test_bfloat16_is_for_large_networks_that_run_in_it(monkeypatch, scatters, mixed):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(8, 4)

        def forward(self, x):
            logits = self.head(x)
            return x[:, :4].scatter(1, logits.argsort(1), logits) if scatters else logits

    factory, sample = replace(MLP, architecture=describe(Net(), (8,), 4)), torch.ones(2, 8)
    monkeypatch.setattr(hardware, "_has_bfloat16", lambda _: True)
    assert not hardware.tuned_to_device(factory, sample).mixed_precision
    monkeypatch.setattr(hardware, "_FLOPS_A_ROW_FOR_BFLOAT16", 1)
    assert hardware.tuned_to_device(factory, sample).mixed_precision == mixed
    assert not hardware.tuned_to_device(factory, sample, may_mix_precision=False).mixed_precision


class ReadsBoth(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.head = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 4)
        self.norm.running_mean += 1

    def forward(self, x):
        hidden = self.first(x)
        return self.head(self.norm(hidden) + hidden)


def test_a_layer_whose_output_has_a_second_reader_is_not_folded():
    model = Classifier(Network(ReadsBoth()), Preprocessing(), Classification()).eval()
    torch.testing.assert_close(predict(model, rows_of(points(), 4)), model(torch.tensor(points())))


def test_frozen_layers_stay_as_they_began():
    recipe, rows = Recipe(epochs=1, weight_decay=0.1, frozen=["0"]), rows_of(points(), 4)
    start, end = (trained(MLP, rows, r).network for r in (Recipe(epochs=1, lr=0), recipe))
    assert torch.equal(start[0].weight, end[0].weight)
    assert not torch.equal(start[3].weight, end[3].weight)
    assert end[0].weight.requires_grad


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 1),
        ({"cpu.max": "20000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_threads_go_by_the_containers_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert cpu_quota(tmp_path) == cores


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    arrays = samples.blobs(train=60_000, test=2000, classes=10, spread=3)
    dataset = prepare_dataset(samples.save(folder, arrays), folder / "dataset")
    factory = ModelFactory(Mlp(), Preprocessing(), (8,), 10)
    model = trained(factory, Rows.of(dataset, np.arange(5000)), Recipe(epochs=2, lr=0.01))
    return dataset, factory, model


def counting(model):
    model, seen = copy.deepcopy(model), []
    model.network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0][:, 0].tolist()))
    return model, seen


def test_many_retained_rows_are_sampled_with_the_error_stated_and_none_is_run_twice(large):
    dataset, factory, model = large
    partition = partition_rows(dataset, np.arange(len(dataset)) < 300)
    auditor = Auditor(dataset, partition, factory, model)
    counted, seen = counting(model)
    predictions = auditor.predictions_of(counted)
    seen.clear()
    accuracy = auditor.findings(predictions).accuracy
    assert len(seen) < 10_000 + 2000 + 300 + 1500  # the last are the attacker's retained rows
    assert len(seen) - len(set(seen)) < 10  # two rows may share a value

    truth = predictions.accuracy(partition.retain)
    error = np.sqrt(truth * (1 - truth) * (1 / 10_000 - 1 / len(partition.retain)))
    assert accuracy.retain_sample.rows == 10_000
    assert accuracy.retain_sample.standard_error == pytest.approx(error, rel=0.02)
    assert accuracy.unlearned.retain == pytest.approx(truth, abs=3 * error)


@pytest.mark.parametrize(("held_out", "rows_run"), [(2000, 2000 + 1194), (100, 100 + 59_700)])
def test_a_large_retrained_model_is_run_on_few_rows_unless_few_are_held_out(
    large, monkeypatch, held_out, rows_run
):
    dataset, factory, model = large
    monkeypatch.setattr("unlearnd.engine.audit.context._WEIGHTS_TIMES_ROWS", 1)
    leaves = np.arange(len(dataset)) < 300
    leaves[np.flatnonzero(dataset.test)[held_out:]] = True
    partition = partition_rows(dataset, leaves)
    auditor = Auditor(dataset, partition, factory, model)
    predictions = auditor.predictions_of(model)
    measured = measure_version(predictions, dataset, partition, reference=True)
    assert predictions.known.sum() == rows_run
    assert measured.correct[dataset.train].any() == (held_out == 100)
    assert auditor.utility_findings(predictions).accuracy.retain_sample.rows == 1194


def test_stored_outputs_serve_the_next_request(large, tmp_path):
    dataset, _, model = large
    first = measured_retain(partition_rows(dataset, dataset.targets == 0))
    second = measured_retain(partition_rows(dataset, dataset.targets == 1, dataset.targets == 0))
    earlier = Predictions(model, Rows.of(dataset, first))
    earlier.compute(first)
    earlier.save(tmp_path)

    counted, seen = counting(model)
    later = Predictions(counted, earlier.rows)
    later.load(tmp_path)
    torch.testing.assert_close(later.logits(second), earlier.logits(second))
    assert len(seen) == len(np.setdiff1d(second, first)) < 1300


def test_an_experiment_reads_its_baselines_stored_outputs(large, tmp_path):
    dataset, factory, model = large
    given = dataset, partition_rows(dataset, dataset.targets == 0), factory, model
    stored = Predictions(model, Rows.of(dataset, np.arange(len(dataset))))
    stored.compute(stored.rows.index)
    stored.save(tmp_path)

    counted, seen = counting(model)
    trials = Trials(*given, [counted], stored_outputs=[tmp_path / "nothing here", tmp_path])
    found = trials.measure(model).measures
    assert len(seen) == 0
    assert found == pytest.approx(Trials(*given, [model]).measure(model).measures, abs=1e-6)


def test_distill_asks_the_original_once_about_a_row_that_it_repeats(large):
    dataset, factory, model = large
    inputs = UnlearningInputs.of(factory, dataset, partition_rows(dataset, dataset.targets == 0))
    counted, seen = counting(model)
    sizes = {"max_forget_rows": 10, "max_retain_rows": 200, "min_forget_share": 0.5}
    apply_in_place(counted, inputs, Distill(epochs=1, batch_size=40, **sizes), 0)
    assert len(seen) == (10 + 200) + (20 * 10 + 200)  # its targets, then one pass of training


def test_correct_among_counts_every_row_and_keeps_only_a_bounded_number(
    large, tmp_path, monkeypatch
):
    dataset, _, model = large
    monkeypatch.setattr("unlearnd.engine.audit.predictions._MOST_SPARE_LOGITS", 70_000)
    rows, wanted = Rows.of(dataset, np.arange(len(dataset))), dataset.targets != 3
    counted, seen = counting(model)
    predictions, progress = Predictions(counted, rows), []
    predictions.compute(np.flatnonzero(dataset.test))
    correct = predictions.correct_among(wanted, progress.append)

    assert (correct == wanted & (predict(model, rows).argmax(1).numpy() == dataset.targets)).all()
    assert len(seen) == 1 + (wanted | dataset.test).sum()
    assert progress == sorted(progress)
    assert progress[-1] == pytest.approx(1)
    predictions.save(tmp_path)
    with np.load(tmp_path / "outputs.npz") as stored:
        assert stored["logits"].size <= 70_000
        assert stored["known"][dataset.test].all()


@pytest.mark.parametrize("is_harmed", [False, True])
def test_a_large_model_is_run_on_a_rare_classs_rows_only_if_it_got_worse(
    large, monkeypatch, is_harmed
):
    dataset, factory, original = large
    monkeypatch.setattr("unlearnd.engine.audit.context._WEIGHTS_TIMES_ROWS", 1)
    leaves = dataset.test & (dataset.targets == 3)
    leaves[np.flatnonzero(leaves)[:10]] = False
    auditor = Auditor(dataset, partition_rows(dataset, leaves), factory, original)
    model = copy.deepcopy(original)
    model.output_layer.bias.data[3] -= 2 * is_harmed
    predictions = auditor.predictions_of(model)
    worst = check_utility(auditor.context, predictions)[1]
    assert predictions.known[dataset.train].sum() == (2000 if is_harmed else 40)
    assert (worst.outcome == "failed") == is_harmed
