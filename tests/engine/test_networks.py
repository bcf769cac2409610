"""Architectures, preprocessing and the training loop."""

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import ValidationError
from torch import nn

from tests.support.plain_resnet import ResNet20
from unlearnd.contracts import architectures as specs
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.training.augment import augment
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.schedules import rate_factor
from unlearnd.graph.run.pictures import reshaped


def sequential(*layers, shape=(4,), classes=3, **preprocessing):
    spec = specs.Sequential(layers=list(layers))
    return ModelFactory(spec, Preprocessing(**preprocessing), shape, classes)


def linear(inputs, outputs):
    return {"type": "Linear", "in_features": inputs, "out_features": outputs}


@pytest.mark.parametrize(
    ("spec", "shape", "classes", "published"),
    [
        (specs.Mlp(hidden=[5, 10, 15]), (2,), 2, 272),
        (specs.MnistCnn(), (1, 28, 28), 10, 124_262),
        (specs.AllCnn(), (3, 32, 32), 10, 406_810),
        (specs.CifarResnet(), (3, 32, 32), 10, 269_722),
        (specs.Resnet(depth=18), (3, 32, 32), 1000, 11_689_512),
        (specs.Resnet(depth=18, stem="cifar"), (3, 8, 8), 10, 11_173_962),
        (specs.Resnet(depth=50), (3, 32, 32), 1000, 25_557_032),
    ],
)
def test_the_papers_networks_have_their_published_sizes(spec, shape, classes, published):
    factory = ModelFactory(spec, Preprocessing(), shape, classes)
    assert factory.count_parameters() == published
    assert factory.fresh()(torch.rand(2, *shape)).shape == (2, classes)


def test_pictures_reach_the_resnet_as_they_reach_a_plain_one(tmp_path):
    torch.manual_seed(0)
    plain, mean, std = ResNet20().eval(), [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    torch.save(plain.state_dict(), tmp_path / "weights")
    factory = ModelFactory(specs.CifarResnet(), Preprocessing(mean=mean, std=std), (3, 32, 32), 10)
    pictures = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)

    rows = Rows(pictures, np.zeros(3, dtype=np.int64), np.arange(3))
    x = torch.tensor((pictures / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)
    torch.testing.assert_close(predict(factory.load(tmp_path / "weights")[0], rows), plain(x))


@pytest.mark.parametrize(
    ("outputs", "ending", "as_probabilities"),
    [
        (3, nn.Softmax(1), lambda y: y),
        (3, nn.LogSoftmax(1), torch.exp),
        (1, nn.Sigmoid(), lambda y: torch.cat([1 - y, y], 1)),
    ],
)
def test_a_network_that_ends_in_probabilities_gives_the_same_ones(
    outputs, ending, as_probabilities
):
    model = sequential(linear(4, outputs), {"type": type(ending).__name__}).fresh()
    x = torch.randn(5, 4)
    torch.testing.assert_close(model(x).softmax(1), as_probabilities(ending(model.network[0](x))))


@pytest.mark.parametrize(
    "layer", [{"type": "Module"}, {"type": "Linear", "device": "cpu"}, {"type": "ELU", "alpha": {}}]
)
def test_only_listed_layers_and_arguments_are_accepted(layer):
    with pytest.raises(ValidationError):
        specs.Layer(**layer)


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (sequential(linear(5, 3)), r"cannot take this dataset's rows, of shape \(4,\)"),
        (sequential(linear(4, 2)), "labels beyond the model's outputs: 3 classes, but 2"),
        (sequential({"type": "Linear"}, {"type": "Dropout", "p": 7}), "layer 0 .* layer 1"),
        (sequential({"type": "ReLU"}), "no layer with weights"),
        (sequential(linear(4, 3), mean=[0, 1]), "`input.mean` has 2 values"),
        (sequential(linear(4, 3), resize=8), "for pictures"),
        (ModelFactory(specs.AllCnn(), Preprocessing(), (4,), 3), "all_cnn takes pictures"),
    ],
)
def test_a_description_that_does_not_fit_the_data_says_where(factory, cause):
    with pytest.raises(InvalidInput, match=cause):
        factory.check(torch.ones(2, 4))


@pytest.mark.parametrize(("count", "sizes"), [(1, [1]), (8, [4, 4]), (9, [4, 5]), (10, [4, 4, 2])])
def test_a_pass_holds_each_row_once_and_no_lone_last_row(count, sizes):
    rows = Rows(np.zeros((20, 1)), np.arange(20), np.arange(count) * 2)
    batches = list(rows.shuffled(4))
    assert [len(batch.y) for batch in batches] == sizes
    assert sorted(torch.cat([batch.y for batch in batches]).tolist()) == rows.index.tolist()


def test_schedules_match_torchs():
    for schedule, make in {
        "cosine": lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 20),
        "step": lambda o: torch.optim.lr_scheduler.MultiStepLR(o, [10, 15]),
    }.items():
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
        theirs = make(optimizer)
        for step in range(20):
            assert rate_factor(schedule, step, 20) == pytest.approx(theirs.get_last_lr()[0])
            optimizer.step()
            theirs.step()


def test_patience_stops_early_and_keeps_the_best_weights():
    x, y = np.array([[1.0], [-1.0]] * 2), np.array([0, 1, 1, 0])
    rows = Rows(x, y, np.arange(2))  # the validation rows contradict these

    def run(recipe, validation=None):
        steps = []
        with seeded(0):
            model = sequential(linear(1, 2), shape=(1,), classes=2).fresh()
            train(model, rows, recipe, steps.append, validation=validation)
        return model.state_dict(), len(steps)

    stopped, epochs = run(Recipe(epochs=100, patience=3, lr=0.1), rows.at(np.arange(2, 4)))
    assert epochs == 4
    torch.testing.assert_close(stopped, run(Recipe(epochs=1, lr=0.1))[0])


def test_augmentation_shifts_by_at_most_an_eighth_and_mirrors():
    x = torch.zeros(400, 1, 16, 16)
    x[:, :, 8, 3] = 1
    with seeded(0):
        _, _, rows, columns = augment(x, ["crop", "flip"]).nonzero().T
    assert set(rows.tolist()) == {6, 7, 8, 9, 10}
    assert set(columns.tolist()) == {1, 2, 3, 4, 5, 10, 11, 12, 13, 14}


@pytest.mark.parametrize(
    ("depth", "published", "keys", "a_key"),
    [
        (34, 21_797_672, 218, "layer2.0.downsample.1.running_mean"),
        (101, 44_549_160, 626, "layer3.22.conv3.weight"),
        (152, 60_192_808, 932, "layer1.0.downsample.0.weight"),
    ],
)
def test_the_deeper_resnets_have_torchvisions_sizes_and_keys(depth, published, keys, a_key):
    factory = ModelFactory(specs.Resnet(depth=depth), Preprocessing(), (3, 32, 32), 1000)
    assert factory.count_parameters() == published
    with torch.device("meta"):
        state = factory.untrained().network.state_dict()
    assert len(state) == keys
    assert {a_key, "conv1.weight", "fc.bias"} <= state.keys()


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_pictures_are_made_grey_resized_and_cropped_as_pillow_does_it(interpolation):
    picture = np.random.default_rng(0).integers(64, 192, size=(30, 40, 3), dtype=np.uint8)
    theirs = Image.fromarray(picture).convert("L")
    theirs = theirs.resize((20, 16), Image.Resampling[interpolation.upper()]).crop((4, 2, 16, 14))
    steps = Preprocessing(channels=1, resize=(16, 20), crop=12, interpolation=interpolation)
    ours = reshaped(torch.tensor(picture).permute(2, 0, 1)[None].float(), steps)
    assert steps.shape_of((3, 30, 40)) == ours.shape[1:]
    np.testing.assert_allclose(ours[0, 0], np.asarray(theirs), atol=1.5)


def test_every_gradient_in_the_small_resnet_stays_in_channels_last_order():
    model = ModelFactory(specs.CifarResnet(), Preprocessing(), (3, 16, 16), 10).fresh().train()
    in_order = []

    def note(gradient):
        in_order.append(gradient.is_contiguous(memory_format=torch.channels_last))

    def watch(_layer, _inputs, output):
        output.register_hook(note)

    for norm in model.batch_norms():
        norm.register_forward_hook(watch)
    model(torch.rand(2, 3, 16, 16)).sum().backward()

    assert in_order == [True] * 19
