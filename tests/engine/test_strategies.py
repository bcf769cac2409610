"""A deletion by a strategy gives the bits of a first training, for every kind of network."""

import csv
import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from torch import nn

from tests.support import own_models as own
from tests.support import samples
from tests.support.plain_resnet import ResNet20
from tests.support.saved_models import SMALL, messages, picture_folder, text_folder
from unlearnd.contracts.architectures import HuggingFace, Mlp, Preprocessing
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.arrays import unpack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.models import memory
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.loading import open_model
from unlearnd.engine.models.memo import remembering
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.strategies.assignment import Assignment
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.dispatch import train_by_strategy
from unlearnd.engine.strategies.layered import batches, candidates, feature_files, linear, plan
from unlearnd.engine.strategies.layered.trunk import Trunk
from unlearnd.engine.strategies.manifest import EarlierState
from unlearnd.engine.strategies.states import States
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.graph.trace.describe import describe

LAYERED, SISA = {"name": "layered", "core": 0.3}, {"name": "sisa", "shards": 3, "slices": 3}
AVERAGED = SISA | {"aggregate": "weights"}
RECIPE = {"optimizer": "adam", "lr": 0.01, "epochs": 2, "batch_size": 16, "schedule": "cosine"}


class Model:
    """Trains by a strategy again and again, and keeps the states as the service would."""

    def __init__(self, folder, dataset, architecture, pretrained=None, **recipe):
        init = {"init": "file_0123456789abcdef"} if pretrained else {}
        recipe = Recipe(**RECIPE | init | recipe)
        spec = ModelSpec(
            dataset, architecture, Preprocessing(), recipe, pretrained, [], 10**6, 10**9, False
        )
        self.dataset, self.factory = open_model(spec, "cpu")
        self.assignment = Assignment.of(self.dataset, b"key")
        self.subjects = np.array(self.dataset.column("subject").to_pylist())
        self._folders, self.saved = (folder / f"run-{n}" for n in itertools.count()), {}

    def train(self, without=(), *, first=False, **options):
        partition = partition_rows(self.dataset, np.isin(self.subjects, without))
        inputs = UnlearningInputs.of(self.factory, self.dataset, partition)
        self.states = states = States([] if first else self.saved.values(), next(self._folders))
        self.training = Training(inputs, ~partition.excluded, self.assignment, 7, states, **options)
        trained = train_by_strategy(self.training)
        self.saved = {
            slot: EarlierState(state, states.path(slot))
            if slot in states.written
            else self.saved[slot]
            for slot, state in states.current.items()
        }
        return trained

    def person(self, *, in_core):
        return self.subjects[self.dataset.train & ((self.assignment.group < 0.3) == in_core)][0]


def prepared(folder, arrays):
    folder.mkdir(exist_ok=True)
    prepare_dataset(samples.save(folder, arrays), folder / "dataset")
    return folder / "dataset"


def rows_of(draw, classes, rows=96):
    torch.manual_seed(0)
    arrays = samples.blobs(rows, 24, classes=classes)
    return arrays | {f"x_{s}": draw(len(arrays[f"y_{s}"])).numpy() for s in ("train", "test")}


def same_bits(one, other):
    ours, theirs = (trained.model.network.state_dict() for trained in (one, other))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def check_deletions(model):
    """Deletes someone outside the core and then someone in it. Gives the last result."""
    before, gone = model.train(), []
    for in_core in (False, True):
        gone.append(model.person(in_core=in_core))
        after = model.train(gone)
        assert not same_bits(after, before)
        for state in model.states.current.values():
            assert not np.isin(model.subjects[unpack(state.rows, len(model.subjects))], gone).any()
        assert same_bits(after, before := model.train(gone, first=True))
    if after.logits:
        rows = model.training.rows.at(np.arange(len(model.dataset))[::-1].copy())
        shortcut, whole = after.logits(rows.index), predict(after.model, rows)
        torch.testing.assert_close(shortcut.softmax(1), whole.softmax(1), atol=1e-3, rtol=0)
    return after


GRAPHS = {
    "mlp": (own.Mlp, lambda n: torch.randn(n, 8), 4),
    "dropout cnn": (own.DropoutCnn, lambda n: torch.randn(n, 1, 14, 14), 4),
    "encoder": (own.Encoder, lambda n: torch.randint(1, 20, (n, 9)), 4),
    "attention": (own.HandwrittenAttention, lambda n: torch.randn(n, 1, 12, 12), 4),
    "recurrent": (own.Recurrent, lambda n: torch.randn(n, 4, 3), 2),
    "aliasing": (own.Aliasing, lambda n: torch.randn(n, 8), 4),
    "tabular": (own.Tabular, lambda n: 5 * torch.rand(n, 4), 4),
    "resnet": (ResNet20, lambda n: torch.randn(n, 3, 8, 8), 10),
}


def graph_model(folder, make, draw, classes, **recipe):
    torch.manual_seed(0)
    graph = describe(make(), draw(2).shape[1:], classes)
    return Model(folder, prepared(folder, rows_of(draw, classes)), graph, **recipe)


@pytest.mark.parametrize("strategy", [LAYERED, SISA], ids=["layered", "sisa"])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_deletion_equals_a_first_training_for_users_own_networks(tmp_path, name, strategy):
    check_deletions(graph_model(tmp_path, *GRAPHS[name], strategy=strategy))


@pytest.mark.parametrize("name", ["dropout cnn", "encoder", "resnet"])
def test_a_worker_that_remembers_its_trials_gives_the_same_bits(tmp_path, monkeypatch, name):
    monkeypatch.setattr(memory, "_LEAST_BYTES", 4)  # so that the weights stay in their file
    model = graph_model(tmp_path, *GRAPHS[name], strategy=LAYERED)
    gone, memo = [model.person(in_core=False)], {}
    expected = model.train(gone, first=True)
    with remembering(memo):
        model.train(first=True)
        monkeypatch.setattr(plan, "plan_on", None)
        monkeypatch.setattr(Classifier, "inspect", None)
        assert same_bits(model.train(gone), expected)
        assert same_bits(model.train(gone), expected)
    assert model.states.damaged == []


def test_a_memo_keeps_kinds_of_networks_apart_and_a_trial_draws_nothing(tmp_path):
    factory = graph_model(tmp_path, *GRAPHS["mlp"], strategy=LAYERED).factory
    others = [
        replace(factory, classes=5),
        replace(factory, architecture=Mlp()),
        replace(factory, recipe=factory.recipe.model_copy(update={"frozen": ["0"]})),
    ]
    state = torch.get_rng_state()
    with remembering({}):
        drawn = factory.recall(lambda: torch.rand(3).tolist(), "name")
        assert replace(factory).recall(list, "name") == drawn
        assert [other.recall(list, "name") for other in others] == [[]] * 3
        assert factory.recall(list, "another name") == []
    assert torch.equal(torch.get_rng_state(), state)


def test_a_linear_top_in_bfloat16_predicts_as_one_in_float32(tmp_path):
    model = blob_model(tmp_path, LAYERED | {"core": 0, "top": {"layer": "4"}})
    exact = model.train()
    model.factory = replace(model.factory, mixed_precision=True)
    rough = model.train()

    assert not same_bits(exact, rough)
    one, other = (predict(each.model, model.training.rows).softmax(1) for each in (exact, rough))
    assert (one - other).abs().mean() < 0.005


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "rmsprop", "adadelta", "muon"])
def test_a_shard_resumes_with_the_state_of_any_optimiser(tmp_path, optimizer):
    options = {"optimizer": optimizer, "strategy": SISA | {"slices": 6}}
    check_deletions(graph_model(tmp_path, *GRAPHS["dropout cnn"], **options))


def pretrained_graph(folder, name, without=(), **recipe):
    make, draw, classes = GRAPHS[name]
    torch.manual_seed(1)
    start = {key: t for key, t in make().state_dict().items() if not key.startswith(without)}
    torch.save(start, folder / "init.pt")
    return graph_model(folder, make, draw, classes, pretrained=folder / "init.pt", **recipe), start


@pytest.mark.parametrize("name", ["dropout cnn", "encoder", "resnet"])
def test_a_deletion_from_averaged_shards_equals_a_first_training(tmp_path, name):
    model, start = pretrained_graph(tmp_path, name, strategy=AVERAGED | {"slices": 2})
    assert check_deletions(model).model.network.state_dict().keys() == start.keys()


def test_averaged_shards_give_the_mean_of_what_training_may_change(tmp_path):
    settings = AVERAGED | {"slices": 1}
    model, start = pretrained_graph(tmp_path, "resnet", strategy=settings, frozen=["layer1"])
    trained = model.train(max_parameters=1).model
    shards = [safetensors.torch.load_file(saved.path) for saved in model.saved.values()]
    assert len(shards) == 3
    for key, weight in trained.network.named_parameters():
        if key.startswith("layer1."):
            assert torch.equal(weight, start[key])
            assert f"weights/{key}" not in shards[0]
        else:
            mean = torch.stack([shard[f"weights/{key}"] for shard in shards]).mean(0)
            torch.testing.assert_close(weight, mean)

    read = []
    last = trained.batch_norms()[-1]
    last.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    predict(trained, model.training.rows)
    assert (last.running_mean - read[0].mean((0, 2, 3))).norm() < 0.1 * last.running_mean.norm()
    assert (last.momentum, last.num_batches_tracked.dtype) == (0.1, torch.int64)


def test_averaged_shards_share_the_start_of_a_new_head(tmp_path):
    model, _ = pretrained_graph(tmp_path, "resnet", "linear", strategy=AVERAGED, lr=1e-9)
    head = model.train().model.output_layer.weight
    assert head.std() > 0.05
    for saved in model.saved.values():
        torch.testing.assert_close(
            safetensors.torch.load_file(saved.path)["weights/linear.weight"], head
        )


def test_a_core_fine_tunes_under_the_pretrained_statistics(tmp_path):
    model, start = pretrained_graph(tmp_path, "resnet", strategy=LAYERED)
    model.factory = replace(model.factory, mixed_precision=True)
    first = model.train()
    state, test = first.model.network.state_dict(), np.flatnonzero(model.dataset.test)
    assert not torch.equal(state["conv1.weight"], start["conv1.weight"])
    assert all(torch.equal(state[key], start[key]) for key in start if "running" in key)
    whole = predict(first.model, model.training.rows.at(test))
    torch.testing.assert_close(first.logits(test), whole, atol=0.01, rtol=0.001)

    gone = [model.person(in_core=False)]
    assert same_bits(model.train(gone), model.train(gone, first=True))


@pytest.mark.parametrize(
    ("name", "layer", "in_bfloat16"), [("resnet", "layer2", True), ("dropout cnn", "conv2", False)]
)
def test_a_core_above_a_trunk_never_runs_the_trunk_again(
    tmp_path, monkeypatch, name, layer, in_bfloat16
):
    strategy = LAYERED | {"core_from": layer, "core_epochs": 1}
    model, start = pretrained_graph(tmp_path, name, strategy=strategy, augment=True)
    model.factory = replace(model.factory, mixed_precision=in_bfloat16)
    first = model.train()
    state, test = first.model.network.state_dict(), np.flatnonzero(model.dataset.test)
    changed = [key for key in start if not torch.equal(state[key], start[key])]
    assert changed[0].startswith(layer)
    whole = predict(first.model, model.training.rows.at(test))
    torch.testing.assert_close(first.logits(test), whole, atol=0.01, rtol=0.001)

    gone = []
    for in_core in (False, True):
        gone.append(model.person(in_core=in_core))
        with monkeypatch.context() as patch:
            patch.setattr(Trunk, "_compute", lambda *_: pytest.fail("The trunk ran."))
            after = model.train(gone)
        assert ("lower" in after.retrained) == in_core
        for saved in model.saved.values():
            if saved.state.by_row:
                theirs = model.assignment.row[np.isin(model.subjects, gone)]
                assert not np.isin(theirs, np.load(saved.path)["row"]).any()
        kept = dict(model.states.current)
        assert same_bits(after, model.train(gone, first=True))
        assert {slot: s.sha256 for slot, s in model.states.current.items()} == {
            slot: s.sha256 for slot, s in kept.items()
        }


def test_a_search_tries_cores_above_a_trunk_where_its_outputs_are_few_enough(tmp_path, monkeypatch):
    model, _ = pretrained_graph(tmp_path, "resnet", strategy="layered", epochs=3)
    model.train()
    found = candidates.candidates_for(model.training)
    above = [each for each in found if each.settings.core_from]
    assert [(each.settings.core, each.settings.core_epochs) for each in above] == [
        (0.2, 2),
        (0.4, 2),
    ]
    assert len(found) <= 5
    assert model.train(fitted=above[0].settings).settings == above[0].settings

    monkeypatch.setattr(candidates, "_MOST_TRUNK_BYTES", 1000)
    whole = {each.settings.core: each for each in candidates.candidates_for(model.training)}
    assert not any(each.settings.core_from for each in whole.values())
    assert above[1].deletion < whole[0.3].deletion


def test_a_core_leaves_kernels_that_are_wider_than_its_batches(tmp_path):
    model, start = pretrained_graph(tmp_path, "resnet", strategy=LAYERED, batch_size=8)
    state = model.train().model.network.state_dict()
    moved = {key for key in start if not torch.equal(state[key], start[key])}
    assert {"layer2.1.conv1.weight", "layer3.1.bn1.weight"} <= moved
    assert "layer3.1.conv1.weight" not in moved  # 64 channels, for 8 maps of 2 by 2


@pytest.mark.parametrize(("layer", "message"), [("linear", "name one of"), ("nowhere", "layer3")])
def test_a_core_cannot_begin_where_the_network_has_no_cut_below_the_top(tmp_path, layer, message):
    model, _ = pretrained_graph(tmp_path, "resnet", strategy=LAYERED | {"core_from": layer})
    with pytest.raises(InvalidInput, match=message):
        model.train()


def test_only_pretrained_layers_can_be_a_trunk(tmp_path):
    model = graph_model(tmp_path, *GRAPHS["resnet"], strategy=LAYERED | {"core_from": "layer2"})
    with pytest.raises(InvalidInput, match="Only pretrained layers"):
        model.train()


def test_the_states_of_an_ensemble_are_not_averaged(tmp_path):
    model, _ = pretrained_graph(tmp_path, "mlp", strategy=SISA)
    model.train()
    recipe = Recipe(**model.factory.recipe.model_dump() | {"strategy": AVERAGED})
    model.factory = replace(model.factory, recipe=recipe)
    assert len(model.train().retrained) == 3


def text_model(folder, kind, strategy):
    text_folder(folder / "saved", kind, pad_token_id=0 if "Bert" in kind.__name__ else 1)
    archive = folder / shutil.make_archive(folder / "saved", "zip", folder, "saved")
    with (folder / "texts.csv").open("w", newline="") as file:
        rows = [(*row, f"p{n // 2}") for n, row in enumerate(messages(120))]
        csv.writer(file).writerows([("label", "text", "who"), *rows])
    options = ReadOptions(label="label", text="text", subject="who")
    prepare_dataset(folder / "texts.csv", folder / "dataset", options)
    return Model(folder, folder / "dataset", HuggingFace(), archive, strategy=strategy)


@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        (transformers.BertForSequenceClassification, "classifier"),
        (transformers.RobertaForSequenceClassification, "classifier.out_proj"),
        (transformers.GPT2ForSequenceClassification, "score"),
    ],
)
def test_a_pretrained_text_model_gets_a_linear_top_on_cached_features(tmp_path, kind, layer):
    trained = check_deletions(text_model(tmp_path, kind, "layered"))
    assert trained.settings.model_dump(exclude_none=True) == {
        "name": "layered",
        "core": 0,
        "top": {"layer": layer},
    }
    assert (trained.retrained, trained.warnings) == (["top"], [])


def test_averaged_shards_of_a_text_model_are_one_network(tmp_path):
    kind = transformers.GPT2ForSequenceClassification
    trained = check_deletions(text_model(tmp_path, kind, AVERAGED | {"slices": 1}))
    assert isinstance(trained.model.network, kind)


def test_a_top_that_reads_whole_texts_is_trained_without_a_cache(tmp_path):
    strategy = {"name": "layered", "top": "bert.encoder.layer.0"}
    model = text_model(tmp_path, transformers.BertForSequenceClassification, strategy)
    first, after = model.train(), model.train(["p3"])
    assert "cannot be cached" in after.warnings[0]
    assert list(model.saved) == ["lower"]
    assert not same_bits(first, after)


def test_a_pretrained_picture_model_keeps_its_lower_layers(tmp_path):
    source = picture_folder(tmp_path / "saved", image_size=8, patch_size=4, **SMALL)
    archive = tmp_path / shutil.make_archive(tmp_path / "saved", "zip", tmp_path, "saved")
    dataset = prepared(tmp_path, rows_of(lambda n: torch.randint(256, (n, 8, 8, 3)).byte(), 3))
    trained = check_deletions(Model(tmp_path, dataset, HuggingFace(), archive, strategy="layered"))
    for key, tensor in source.vit.state_dict().items():
        assert torch.equal(trained.model.network.vit.state_dict()[key], tensor)


def blob_model(folder, strategy, arrays=None, hidden=(16, 16), **recipe):
    dataset = prepared(folder, arrays or samples.blobs(200, 100))
    return Model(folder, dataset, Mlp(hidden=hidden), strategy=strategy, **recipe)


@pytest.mark.parametrize("strategy", [LAYERED, SISA], ids=["layered", "sisa"])
def test_the_order_of_the_file_and_the_rows_of_others_play_no_part(tmp_path, strategy):
    arrays = samples.blobs(200, 100) | {"id_train": np.arange(200), "id_test": -1 - np.arange(100)}
    stay = np.random.default_rng(0).permutation(np.flatnonzero(arrays["subject_train"] != "p3"))
    other = {k: v[stay] if k.endswith("train") else v for k, v in arrays.items()}
    model = blob_model(tmp_path / "a", strategy, arrays)
    model.train()
    assert same_bits(model.train(["p3"]), blob_model(tmp_path / "b", strategy, other).train())


def test_layered_trains_the_lower_layers_again_only_for_the_core(tmp_path):
    model = blob_model(tmp_path, LAYERED)
    outsider, member = model.person(in_core=False), model.person(in_core=True)
    assert model.train().retrained == ["lower", "top"]
    assert model.train([outsider]).retrained == ["top"]
    assert len(model.states.written) == 1  # the file of features that held them
    assert model.train([outsider, member]).retrained == ["lower", "top"]
    assert set(model.states.written) == set(model.saved)


def test_sisa_resumes_one_shard_from_before_the_persons_slice(tmp_path):
    model = blob_model(tmp_path, SISA)
    model.train()
    places = model.assignment
    row = np.flatnonzero(model.dataset.train & (places.turn > 1 / 3) & (places.turn < 2 / 3))[0]
    shard = f"shard-{int(3 * places.group[row])}"
    assert model.train([model.subjects[row]]).retrained == [shard]
    assert model.states.written == [f"{shard}-slice-002", f"{shard}-slice-003"]
    assert len(model.saved) == 9


@pytest.mark.parametrize(
    ("strategy", "slot"),
    [(LAYERED, "lower"), (LAYERED, "features-03"), (SISA, "shard-1-slice-003")],
)
@pytest.mark.parametrize("is_lost", [True, False])
def test_a_damaged_state_is_named_and_computed_again(tmp_path, strategy, slot, is_lost):
    model = blob_model(tmp_path, strategy)
    before, path = model.train(), model.saved[slot].path
    content = bytearray(path.read_bytes())
    content[-2] ^= 1
    path.unlink() if is_lost else path.write_bytes(content)
    assert same_bits(model.train(), before)
    assert model.states.damaged == model.states.written == [slot]


@pytest.mark.parametrize("top", [{}, {"layer": "4"}])
def test_features_that_stay_on_disk_give_the_same_model(tmp_path, monkeypatch, top):
    model = blob_model(tmp_path, LAYERED | {"top": top})
    in_memory = model.train()
    monkeypatch.setattr(feature_files, "_MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(linear, "_MOST_VALUES_KEPT", 0)
    assert same_bits(model.train(), in_memory)


def test_a_linear_top_is_as_good_as_logistic_regression(tmp_path):
    arrays = samples.blobs(2000, 2000, features=20, spread=5)
    model = blob_model(tmp_path, {"name": "layered", "core": 0}, arrays, hidden=(64,))
    trained, test = model.train(), np.flatnonzero(model.dataset.test)
    hidden = trained.model.network[:-1]
    x = {s: hidden(torch.from_numpy(arrays[f"x_{s}"])).detach() for s in ("train", "test")}
    theirs = LogisticRegression(max_iter=1000).fit(x["train"], arrays["y_train"])
    ours = (trained.logits(test).argmax(1).numpy() == arrays["y_test"]).mean()
    assert ours == pytest.approx(theirs.score(x["test"], arrays["y_test"]), abs=0.01)


class BatchStatistics(nn.Module):
    def __init__(self):
        super().__init__()
        norm = nn.BatchNorm1d(8, track_running_stats=False)
        self.body, self.head = nn.Sequential(nn.Linear(8, 8), norm), nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.body(x))


@pytest.mark.parametrize("of_the_place", [0, 1])
def test_batches_are_filled_in_any_order_only_if_the_place_changes_no_bit(tmp_path, of_the_place):
    model = blob_model(tmp_path, LAYERED, samples.blobs(5000, 24))
    network, rows, sizes = model.train().model, model.training.rows, []

    def read(x):
        return x + of_the_place * (torch.arange(len(x)) == 200)[:, None]

    def features_of(index):
        found = np.zeros((len(model.dataset), rows.inputs.shape[1]))
        hashes = model.assignment.row[index]
        for positions, values in batches.read_alike(network, rows.at(index), hashes, read):
            found[index[positions]] = values
            sizes.append(len(values))
        return found[rows.index[1:]]

    assert np.array_equal(features_of(rows.index), features_of(rows.index[1:]))
    assert (len(sizes) == 2 * 20) == (not of_the_place)


def test_features_that_hold_their_neighbours_are_never_cached(tmp_path):
    model = graph_model(tmp_path, BatchStatistics, lambda n: torch.randn(n, 8), 4, strategy=LAYERED)
    assert check_deletions(model).logits is None
    assert list(model.saved) == ["lower"]


@pytest.mark.parametrize(
    ("strategy", "hidden", "message"),
    [
        ("layered", (), "Set `training.strategy` to `sisa`"),
        ({"name": "layered", "top": "fc"}, (8,), "cannot be cut at 'fc'.* name one of '2'"),
    ],
)
def test_a_network_without_the_cut_is_refused_with_the_setting(tmp_path, strategy, hidden, message):
    with pytest.raises(InvalidInput, match=message):
        blob_model(tmp_path, strategy, hidden=hidden).train()


def test_an_ensemble_counts_against_the_limit_of_parameters(tmp_path):
    with pytest.raises(InvalidInput, match=r"Lower `training\.strategy\.shards`"):
        blob_model(tmp_path, SISA).train(max_parameters=1000)


@pytest.mark.parametrize(
    ("strategy", "warning"),
    [
        ({"name": "layered", "core": 1e-9}, "The core holds nobody"),
        ({"name": "layered", "core": 0.05}, "The core lacks"),
        ({"name": "sisa", "shards": 200}, "shards hold nobody"),
        ({"name": "sisa", "shards": 10, "slices": 5}, "shards lack a class"),
    ],
)
def test_too_few_people_for_the_settings_give_a_model_and_a_warning(tmp_path, strategy, warning):
    trained = blob_model(tmp_path, strategy, samples.blobs(120, 40, classes=40)).train()
    assert warning in trained.warnings[0]
    assert "`training.strategy." in trained.warnings[0]


def test_people_are_placed_evenly_by_the_key_and_their_name_alone(tmp_path):
    dataset = PreparedDataset(prepared(tmp_path, samples.blobs(8000, 8)))
    ours, theirs = Assignment.of(dataset, b"ours"), Assignment.of(dataset, b"theirs")
    by_person = ours.group[:8000].reshape(-1, 4)
    assert (by_person == by_person[:, :1]).all()
    assert np.histogram(by_person[:, 0], 10)[0] == pytest.approx(200, abs=45)
    for other in (theirs.group, ours.turn):
        assert abs(np.corrcoef(ours.group, other)[0, 1]) < 0.07
    assert len(np.unique(ours.row)) == len(dataset)


def test_a_recipe_that_changed_finds_none_of_the_old_states(tmp_path):
    model = blob_model(tmp_path, SISA)
    model.train()
    recipe = model.factory.recipe
    model.factory = replace(model.factory, recipe=recipe.model_copy(update={"seconds": 5.0}))
    assert model.train().retrained == []
    model.factory = replace(model.factory, recipe=recipe.model_copy(update={"lr": 0.02}))
    assert len(model.train().retrained) == 3
