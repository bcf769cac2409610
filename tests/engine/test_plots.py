"""Plot data, against plain statements of what each plot shows."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness
from sklearn.metrics import confusion_matrix

from benchmarks.verdicts.cases import Case, Setup
from tests.support import own_models, samples
from unlearnd.contracts.architectures import Layer, Mlp, Preprocessing, Sequential
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.engine import plots as plotting
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.plots import make_plots
from unlearnd.engine.plots.attention import attention_maps
from unlearnd.engine.plots.projection import project
from unlearnd.graph.trace.describe import describe

CONVOLUTIONS = [
    Layer(type="Conv2d", in_channels=1, out_channels=4, kernel_size=3, padding=1),
    Layer(type="ReLU", inplace=True),
    Layer(type="Conv2d", in_channels=4, out_channels=6, kernel_size=3),
    Layer(type="BatchNorm2d", num_features=6),
    Layer(type="ReLU", inplace=True),
    Layer(type="AdaptiveAvgPool2d", output_size=1),
    Layer(type="Flatten"),
    Layer(type="Linear", in_features=6, out_features=3),
]


def case_of(folder, arrays, architecture=None, epochs=3, **rule):
    recipe = Recipe(lr=0.01, epochs=epochs)
    setup = Setup(folder, lambda: arrays, architecture or Mlp(hidden=[16]), Preprocessing(), recipe)
    return Case("case", setup, lambda _: ForgetRule(**rule), 1)


def plotted(case, baselines=0, **options):
    auditor = case.auditor(baselines=[case.retrained(1 + run) for run in range(baselines)])
    model = auditor.predictions_of(case.retrained(0))
    findings = auditor.findings(model)
    return auditor, findings, *make_plots(auditor.context, model, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["class", "subjects", pytest.param("region", marks=pytest.mark.thorough), "many small classes"],
)
def test_the_plots_agree_with_the_reports_figures(cases, name):
    _, findings, plots, _ = plotted(cases[name], baselines=2)

    assert plots.missing == {}
    for side, curve in plots.roc.items():
        area = np.trapezoid(curve, dx=1 / (len(curve) - 1))
        assert area == pytest.approx(getattr(findings.membership, side).auc, abs=0.006)
        assert sum(plots.entropy.forget[side]) == pytest.approx(1, abs=1e-3)
        assert sum(plots.entropy.held_out[side]) == pytest.approx(1, abs=1e-3)

        reported, partition = getattr(findings.accuracy, side), cases[name].partition
        right = reported.retain_test * len(partition.retain_test)
        right += (reported.forget_test or 0) * len(partition.forget_test)
        per_class = zip(plots.classes.accuracy[side], plots.classes.rows, strict=True)
        assert sum((share or 0) * rows for share, rows in per_class) == pytest.approx(
            right, abs=0.3
        )


def test_confusion_is_that_of_scikit_learn(cases):
    auditor, _, plots, _ = plotted(cases["class"])
    test = np.flatnonzero(auditor.context.dataset.test)
    given = auditor.original.logits(test).argmax(1)

    expected = confusion_matrix(auditor.context.dataset.targets[test], given, normalize="true")
    assert np.array(plots.classes.confusion["original"])[:10, :10] == pytest.approx(
        expected, abs=1e-4
    )
    assert plots.classes.accuracy["unlearned"][8] == 0


def test_memorised_rows_lie_left_of_held_out_ones_until_forgotten(cases):
    entropy = plotted(cases["rows"])[2].entropy

    def lead(side):
        return (np.cumsum(entropy.forget[side]) - np.cumsum(entropy.held_out[side])).max()

    assert lead("original") > 0.2 > 0.1 > lead("unlearned")


def test_a_thousand_classes_stay_small_and_show_the_removed_one(tmp_path):
    arrays = samples.blobs(3000, 2000, classes=1000)
    _, _, plots, rows = plotted(case_of(tmp_path, arrays, epochs=1, classes=[777]))

    assert 777 in plots.classes.classes
    assert 777 in rows.space.classes
    assert (len(plots.classes.classes), plots.classes.other_classes) == (16, 984)
    assert sum(plots.classes.rows) == 2000
    assert len(plots.model_dump_json()) < 15_000


def test_plots_run_the_models_on_a_few_hundred_rows_only(tmp_path):
    case = case_of(tmp_path, samples.blobs(20_000, 5000), epochs=1, where="x0 > 1")
    auditor = case.auditor(policy="outputs")
    model = auditor.predictions_of(case.retrained(0))
    auditor.findings(model)
    batches = []
    model.model.register_forward_hook(lambda _, inputs, __: batches.append(len(inputs[0])))

    make_plots(auditor.context, model)

    assert 0 < sum(batches) <= 300


def test_regions_are_the_models_answers_at_those_places(tmp_path):
    auditor, _, _, rows = plotted(case_of(tmp_path, samples.blobs(features=2), classes=[1]))
    space, (across, up) = rows.space, rows.space.axes
    grid = np.array(space.regions["original"])

    cells = np.random.default_rng(0).integers(len(grid), size=(200, 2))
    x = across.low + (cells[:, 1] + 0.5) / len(grid) * (across.high - across.low)
    y = up.low + (cells[:, 0] + 0.5) / len(grid) * (up.high - up.low)
    answers = auditor.original.model(torch.tensor(np.stack([x, y], 1))).argmax(1)
    assert grid[cells[:, 0], cells[:, 1]].tolist() == answers.tolist()
    assert 1 in grid
    assert {label for label, gone in zip(space.labels, space.forgotten, strict=True) if gone} == {1}


def test_the_projection_keeps_neighbours_as_well_as_a_longer_run():
    x = load_digits().data[:280]
    ours = project(torch.tensor(x))
    theirs = TSNE(perplexity=25, random_state=0, max_iter=400).fit_transform(x)
    assert trustworthiness(x, ours) > trustworthiness(x, theirs) - 0.01


def test_a_projection_is_laid_out_like_its_start():
    x = torch.tensor(load_digits().data[:150])
    start = 1 - project(x)  # upside down, which the principal components would not give
    changed = x + torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    assert np.linalg.norm(project(changed, start) - start, axis=1).mean() < 0.15


@pytest.mark.parametrize(
    "features",
    [torch.zeros(50, 4), torch.eye(1), torch.eye(2), 1e30 * torch.eye(9), torch.eye(9)[:, :1]],
)
def test_the_projection_of_degenerate_features_stays_within_the_plot(features):
    points = project(features)
    assert ((points >= 0) & (points <= 1)).all()


def test_grad_cam_over_average_pooling_is_the_class_activation_map():
    torch.manual_seed(0)
    model = ModelFactory(Sequential(layers=CONVOLUTIONS), Preprocessing(), (1, 8, 8), 3).fresh()
    x, labels = torch.rand(3, 1, 8, 8), torch.tensor([2, 0, 1])

    maps, by_convolution = attention_maps(model, x, labels)

    weights = model.network[-1].weight[labels, :, None, None]
    expected = (weights * model.network[:5](x)).sum(1).relu() / 36
    assert by_convolution
    assert expected.any()
    torch.testing.assert_close(maps, expected)


def test_a_linear_models_map_is_its_weights():
    model = ModelFactory(Mlp(hidden=[]), Preprocessing(), (1, 4, 4), 3).fresh()
    maps, by_convolution = attention_maps(model, torch.rand(1, 1, 4, 4), torch.tensor([2]))
    assert not by_convolution
    torch.testing.assert_close(maps.flatten(), model.output_layer.weight[2].abs())


def test_pictures_are_shown_on_request_and_never_in_the_aggregates(tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(60, 8, 12), dtype=np.uint8)
    arrays = {"x_train": pictures, "y_train": np.arange(60) % 3}
    case = case_of(tmp_path, arrays, Sequential(layers=CONVOLUTIONS), ids=[7])

    _, _, unasked, without = plotted(case)
    _, _, plots, rows = plotted(case, attention_maps=True)

    assert without.attention is None
    assert "attention_maps" in unasked.missing["attention"]
    (row,) = rows.attention.rows
    shown = np.array(Image.open(io.BytesIO(base64.b64decode(row.png))))
    assert (shown[::8, ::8, 0] == pictures[7]).all()
    assert (row.label, list(row.maps)) == (1, ["original", "unlearned"])
    assert "png" not in plots.model_dump_json()
    assert not plots.classes.held_out
    assert "no held-out rows" in plots.missing["roc"]


@pytest.mark.parametrize(
    ("build", "shape", "attention"),
    [
        (own_models.Encoder, (5,), None),
        (own_models.Tabular, (4,), None),
        (own_models.Tied, (8,), None),
        (own_models.DropoutCnn, (1, 14, 14), "grad_cam"),
        (own_models.HandwrittenAttention, (1, 8, 8), "gradient"),
    ],
)
def test_networks_as_users_write_them_get_every_plot(tmp_path, build, shape, attention):
    x, y = 4 * np.random.default_rng(0).random((80, *shape), np.float32), np.arange(80) % 4
    arrays = {"x_train": x[:40], "y_train": y[:40], "x_test": x[40:], "y_test": y[40:]}
    case = case_of(tmp_path, arrays, describe(build(), shape, 4), epochs=1, classes=[1])

    _, _, plots, rows = plotted(case, attention_maps=attention is not None)

    assert plots.missing == {}
    assert len(rows.space.points["unlearned"].x) == 40
    assert (rows.attention and rows.attention.method) == attention


def test_a_plot_that_cannot_be_made_says_why_and_spares_the_others(cases, monkeypatch):
    def out_of_memory(*_):
        raise RuntimeError("a row's value")

    monkeypatch.setattr(plotting, "space_plot", out_of_memory)
    _, _, plots, rows = plotted(cases["one class of two"], attention_maps=True)

    assert plots.missing == {
        "space": "This model does not allow it (RuntimeError).",
        "attention": "They are for pictures, and this dataset has none.",
    }
    assert (rows.space, plots.classes.classes) == (None, [0, 1])
