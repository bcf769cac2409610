"""Every method runs on a GPU, on every kind of network and for every task."""

import copy
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter

from tests.gpu.subjects import RECIPE, ROWS, SUBJECTS, subjects
from tests.support.prerequisites import suited
from unlearnd.contracts.architectures import Architecture, Preprocessing
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.auto.budget import CostModel
from unlearnd.engine.experiment.stacked.methods import apply_stacked, stack_key
from unlearnd.engine.experiment.stacked.sizing import most_runs
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.methods import apply_method
from unlearnd.engine.methods.gradients import summed_gradients, trainable
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import no_progress, seeded


@pytest.fixture
def trained(gpu, tmp_path):
    """Gives a function that trains a subject, and gives it with a request's inputs."""

    def train(name, **recipe):
        subject = SUBJECTS[name]
        files = subject.write(tmp_path)
        options, folder = ReadOptions(**files.options), tmp_path / "dataset"
        stored = prepare_dataset(files.train, folder, options, test_file=files.test)
        spec = ModelSpec(
            folder,
            TypeAdapter(Architecture).validate_python(subject.architecture()),
            Preprocessing(),
            Recipe(**RECIPE | subject.recipe | recipe),
            files.pretrained,
            versions=[],
            max_parameters=10**6,
            max_unpacked_bytes=10**8,
            may_mix_precision=True,
        )
        dataset, factory = open_on_device(with_input_defaults(spec, False, stored.train), gpu)
        has_classes = factory.task.has_classes and factory.classes > 2
        forget = dataset.targets == 1 if has_classes else np.arange(len(dataset)) < ROWS // 4
        inputs = UnlearningInputs.of(factory, dataset, partition_rows(dataset, forget))
        return train_from_start(inputs, 0), inputs

    return train


@pytest.mark.parametrize("name", subjects("cnn", "lstm", "gru", "bert", "regression", "multilabel"))
def test_every_method_leaves_a_model_that_the_cpu_agrees_with(trained, name, tmp_path):
    original, inputs = trained(name)
    x = inputs.forget.take(torch.arange(len(inputs.forget))).x.cpu()
    for params in SUBJECTS[name].methods().values():
        model, _ = apply_method(*suited(params.name, original, inputs, tmp_path), params)
        assert torch.cuda.current_stream().query(), "a clock would miss the queued work"
        assert all(tensor.is_cuda for tensor in model.state_dict().values())
        logits = predict(model, inputs.forget)
        torch.testing.assert_close(logits, model.cpu()(x), atol=1e-4, rtol=1e-4, msg=params.name)


def test_stacked_runs_equal_runs_made_alone(trained):
    original, inputs = trained("mlp", patience=1, optimizer="sgd")
    assert most_runs(original, inputs.retain, 32) > 2
    methods = [p for p in SUBJECTS["mlp"].methods().values() if stack_key(p, inputs)]
    assert len(methods) == 5
    for params in (p.model_copy(update={"optimizer": "sgd", "lr": 0.01}) for p in methods):
        apply_stacked(stack := Stack(original, [3, 4]), inputs, [params] * 2)
        alone = predict(apply_method(original, inputs, params, 4)[0], inputs.retain)
        torch.testing.assert_close(stack.predict(inputs.retain)[1], alone, atol=1e-3, rtol=1e-3)


def test_a_recurrent_layer_has_the_cpus_gradient_in_eval_mode_without_dropout(trained):
    model, inputs = trained("lstm")
    x, y, _ = next(inputs.forget.in_order(ROWS))
    plain = copy.deepcopy(model).cpu()
    plain.network.lstm.dropout = 0.0
    expected = torch.autograd.grad(plain.train().loss(x.cpu(), y.cpu()), trainable(plain))
    found = torch.autograd.grad(model.eval().loss(x, y), trainable(model))
    torch.testing.assert_close([g.cpu() for g in found], list(expected), atol=1e-3, rtol=1e-2)
    assert (model.network.lstm.training, model.network.lstm.dropout) == (False, 0.5)


def test_methods_that_read_gradients_give_the_same_in_little_memory(trained, limit_memory):
    model, inputs = trained("regression")

    def gradients():
        with seeded(0):
            found = summed_gradients(model, trainable(model), inputs.retain, 32, no_progress)
        return [gradient.cpu() for gradient in found]

    whole = gradients()
    limit_memory(in_training=5, in_inference=5)
    torch.testing.assert_close(gradients(), whole, atol=1e-4, rtol=1e-4)


def test_a_step_across_the_boundary_is_taken_in_little_memory(trained, limit_memory):
    original, inputs = trained("lstm")
    limit_memory(in_training=5, in_inference=5)
    model, _ = apply_method(original, inputs, SUBJECTS["lstm"].methods()["boundary_shrink"])
    assert not torch.equal(predict(model, inputs.forget), predict(original, inputs.forget))


def test_auto_times_finished_steps_that_fit_in_memory(trained, limit_memory, monkeypatch):
    costs, clock, idle = CostModel(*trained("mlp"), None), time.perf_counter, []
    limit_memory(in_training=16, in_inference=16)

    def watched():
        idle.append(torch.cuda.current_stream().query())
        return clock()

    monkeypatch.setattr("unlearnd.engine.auto.budget.time", SimpleNamespace(perf_counter=watched))
    assert costs.retrains_within(10)
    assert len(idle) >= 6
    assert all(idle)
