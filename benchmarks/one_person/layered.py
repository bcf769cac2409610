"""`layered` and averaged shards on pretrained models, and `layered` on networks from scratch."""

import random
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

from benchmarks.plain_steps import seconds_a_text
from benchmarks.verdicts.cases import convnet

OUTSIDERS, MEMBERS = 5, 1
"""How many people are deleted from outside the core, and from it."""
AVERAGED = {"name": "sisa", "shards": 10, "aggregate": "weights"}
_TIMED_STEPS = 100


@dataclass
class Case:
    add_dataset: object
    design: dict
    ids: list
    strategies: list
    time_a_plain_loop: object = None
    """Gives the seconds of a training in plain PyTorch, where the service's own does less work."""


def _banking77(bench, folder, name, **recipe):
    base = snapshot_download(name, allow_patterns=["*.json", "model.safetensors", "vocab.txt"])
    options = {"test_file": folder / "test.csv", "text": "text", "label": "category"}
    recipe |= {"optimizer": "adamw", "batch_size": 32, "init": base}
    rows = 10_003
    return Case(
        lambda: bench.client.add_dataset(folder / "train.csv", **options),
        {"training": recipe | {"schedule": "one_cycle", "weight_decay": 0.01}},
        list(range(10_000)),
        ["layered"],
        lambda: seconds_a_text(base, folder / "train.csv", _TIMED_STEPS) * rows * recipe["epochs"],
    )


def banking77(bench, arguments):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return _banking77(bench, arguments.data / "banking77", name, lr=2e-4, epochs=4)


def small_bert(bench, arguments):
    name = "google/bert_uncased_L-2_H-128_A-2"
    case = _banking77(bench, arguments.data / "banking77", name, lr=1e-3, epochs=4)
    return replace(case, strategies=["layered", AVERAGED])


def _pictures(bench, path, train, test):
    with np.load(path) as stored:
        part = {k: v[: train if k.endswith("train") else test] for k, v in stored.items()}
    np.savez(bench.folder / "pictures.npz", **part)
    file = bench.client.upload(bench.folder / "pictures.npz")
    return lambda: bench.client.add_dataset(file)


def resnet18(bench, arguments):
    base = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    recipe = {"optimizer": "adamw", "lr": 1e-3, "epochs": 3, "schedule": "one_cycle", "init": base}
    steps = {"resize": [96, 96], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    design = {"architecture": {"name": "resnet", "depth": 18}, "input": steps, "training": recipe}
    dataset = _pictures(bench, arguments.cifar10, 10_000, 5_000)
    return Case(dataset, design, list(range(10_000)), ["layered"])


def mnist(bench, arguments):
    design = {
        "architecture": convnet([1, 32, 64], 28, batch_norm=False).model_dump(mode="json"),
        "input": {"mean": [0.1307], "std": [0.3081]},
        "training": {"optimizer": "adam", "lr": 0.002, "epochs": 15, "schedule": "cosine"},
    }
    dataset = _pictures(bench, arguments.data / "mnist.npz", 60_000, 10_000)
    return Case(dataset, design, list(range(60_000)), ["layered"])


def cifar10(bench, arguments):
    recipe = {"optimizer": "sgd", "lr": 0.05, "epochs": 20, "schedule": "cosine"}
    design = {
        "architecture": convnet([3, 16, 32, 64], 32, batch_norm=True).model_dump(mode="json"),
        "input": {"mean": [0.5], "std": [0.25]},
        "training": recipe | {"weight_decay": 5e-4, "augment": True},
    }
    others = [{"core": 0.05}, {"core": 0.2}, {"top": {"layer": "8", "epochs": 3}}]
    strategies = ["layered", *({"name": "layered", **settings} for settings in others)]
    dataset = _pictures(bench, arguments.cifar10, 50_000, 10_000)
    return Case(dataset, design, list(range(50_000)), strategies)


CASES = {case.__name__: case for case in (banking77, small_bert, resnet18, mnist, cifar10)}


def _random_people(bench, model, ids):
    """Draws people from outside the core and from it, told apart by their estimates."""
    drawn = random.Random(0).sample(ids, 200)
    seconds = [bench.client.preview(model, {"ids": [id]}).estimate.seconds for id in drawn]
    outside = [id for id, own in zip(drawn, seconds, strict=True) if own == min(seconds)]
    return outside[:OUTSIDERS], [id for id in drawn if id not in outside][:MEMBERS]


def _delete_from_layers(bench, model, ids):
    """Gives the mean seconds of a deletion, the reports, and a line on the two kinds of people."""
    outside, members = (
        [bench.delete(model, {"ids": [id]}) for id in drawn]
        for drawn in _random_people(bench, model, ids)
    )
    assert all(report.strategy.retrained == ["top"] for _, report in outside)
    assert all(report.strategy.retrained == ["lower", "top"] for _, report in members)
    report, usual = outside[-1][1], fmean(seconds for seconds, _ in outside)
    core, in_core = report.strategy.settings.core, fmean([s for s, _ in members] or [0])
    each = " ".join(f"{seconds:.2f}" for seconds, _ in outside)
    line = (
        f"a deletion {usual:.2f} s ({each}; unlearning {report.seconds.unlearn:.2f}, checks "
        f"{report.seconds.evaluate:.2f}), in the core {in_core:.1f} s"
    )
    return (1 - core) * usual + core * in_core, [report for _, report in outside + members], line


def _delete_from_a_shard(bench, model, ids):
    seconds, report = bench.delete(model, {"ids": ids[:1]})
    return seconds, [report], f"unlearning {report.seconds.unlearn:.2f} s"


def _adopt(bench, model, case, max_utility_loss):
    """Has a plainly trained model adopt `layered`, and tells whether it did."""
    client = bench.client
    client.update_model(model, training=model.training | {"strategy": "layered"})
    job = client.unlearn(model, {"ids": [case.ids.pop()]}, max_utility_loss=max_utility_loss)
    report = client.report(client.wait(job))
    use = report.strategy
    print(*use.tried, sep="\n")
    print(
        f"{use.status} after {sum(tried.seconds for tried in use.tried):.0f} s of search: accuracy "
        f"{report.utility.unlearned:.4f}",
        flush=True,
    )
    return use.made_the_result


def _measure(bench, model, case, retrainings):
    is_layered = model.training["strategy"]["name"] == "layered"
    delete = _delete_from_layers if is_layered else _delete_from_a_shard
    mean, reports, line = delete(bench, model, case.ids)
    accuracies = [report.utility.unlearned for report in reports]
    print(
        f"{reports[0].algorithm}: after the deletions, accuracy {min(accuracies):.4f} to "
        f"{max(accuracies):.4f}; {line}; on average {mean:.2f} s, estimated "
        f"{bench.client.model(model).estimate.seconds:.2f} s"
        + "".join(f"; {s / mean:.0f} times faster than {name}" for name, s in retrainings.items()),
        flush=True,
    )


def run(bench, case, *, with_plain, adopt_within=None):
    retrainings = {}
    if with_plain:
        model = bench.train(case.add_dataset, case.design, "plain")
        retrainings["the service's retraining"] = plain = model.training["seconds"]
        print(f"plain: accuracy {model.accuracy.test:.4f}, {plain:.0f} s", flush=True)
        if case.time_a_plain_loop:
            retrainings["a plain loop"] = loop = case.time_a_plain_loop()
            print(f"a plain loop, extrapolated: {loop:.0f} s", flush=True)
        if adopt_within is not None:
            case.strategies.remove("layered")
            if _adopt(bench, model, case, adopt_within):
                _measure(bench, bench.client.model(model), case, retrainings)
    for strategy in case.strategies:
        model = bench.train(case.add_dataset, case.design, strategy)
        seconds = model.training["seconds"]
        print(f"{strategy}: accuracy {model.accuracy.test:.4f}, {seconds:.0f} s", flush=True)
        _measure(bench, model, case, retrainings)
