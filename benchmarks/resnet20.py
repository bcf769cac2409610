"""Removes rows from a published ResNet-20 over HTTP, and checks the download in plain PyTorch.

python -m benchmarks.resnet20 CIFAR10.npz CHECKPOINT CACHE FORGET...

FORGET is a class's name, or `tenth` for a tenth of the rows. Each request is a trial with default
settings, so all start from the published weights. CACHE keeps the service and the downloads.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch.nn import functional as F

from tests.support.plain_resnet import ResNet20
from tests.support.server import Server

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
EPOCHS, BATCH_SIZE = 200, 128
_TIMED_STEPS = 10


def forgotten(name: str, labels: np.ndarray) -> np.ndarray:
    """The positions of the training rows that a request removes."""
    if name == "tenth":
        return np.sort(np.random.default_rng(0).permutation(len(labels))[: len(labels) // 10])
    return np.flatnonzero(labels == CLASSES.index(name))


def scaled(pictures: np.ndarray) -> torch.Tensor:
    x = (torch.from_numpy(pictures) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    return x.permute(0, 3, 1, 2)


def opened(path: Path) -> ResNet20:
    """Loads the published checkpoint or a download, whose keys begin with `module.`."""
    net = torch.nn.DataParallel(ResNet20())
    if path.suffix == ".safetensors":
        net.load_state_dict(safetensors.torch.load_file(path), strict=True)
    else:
        net.load_state_dict(torch.load(path, "cpu", weights_only=True)["state_dict"], strict=True)
    return net.module.eval().to(memory_format=torch.channels_last)


@torch.no_grad()
def _logits(path: Path, pictures: np.ndarray) -> np.ndarray:
    net = opened(path)
    return torch.cat([net(x) for x in scaled(pictures).split(100)]).numpy()


def _retraining_seconds(pictures: np.ndarray, labels: np.ndarray, rows: int) -> float:
    """A few steps of the published recipe in a plain float32 loop, scaled up to its epochs."""
    net, y = ResNet20(), torch.from_numpy(labels[:BATCH_SIZE]).long()
    x = scaled(pictures[:BATCH_SIZE]).contiguous()
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
    seconds = []
    for _ in range(_TIMED_STEPS):
        began = time.perf_counter()
        optimizer.zero_grad()
        F.cross_entropy(net(x), y).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)) * EPOCHS * rows / BATCH_SIZE


def main(data: Path, checkpoint: Path, cache: Path, names: list[str]) -> None:
    arrays = dict(np.load(data))
    y_train, x_test, y_test = arrays["y_train"], arrays["x_test"], arrays["y_test"]
    published = _logits(checkpoint, x_test)
    cache.mkdir(parents=True, exist_ok=True)
    with Server(cache / "service") as server:
        client = server.client
        for job in client.jobs():
            if job.status in ("queued", "running"):  # left by a run that was stopped
                client.cancel(job)
        model = next(client.models(), None) or client.add_model(
            checkpoint,
            client.add_dataset(data),
            architecture="cifar_resnet",
            input={"mean": MEAN, "std": STD},
        )
        for name in names:
            rows, classes = forgotten(name, y_train), [n for n in range(10) if CLASSES[n] == name]
            rule = {"classes": classes} if classes else {"ids": rows.tolist()}
            retained = len(y_train) - len(rows)
            time_retraining = partial(_retraining_seconds, arrays["x_train"], y_train, retained)
            plain = time_retraining()
            began = time.perf_counter()
            job = client.wait(client.unlearn(model, rule, promote=False))
            download = client.download(job, cache / f"{name}.safetensors", force=True)
            seconds, report = time.perf_counter() - began, client.report(job)
            # Other work on the machine can only slow the few steps, so the faster timing counts.
            plain = min(plain, time_retraining())
            (cache / f"{name}.json").write_text(report.model_dump_json(), encoding="utf-8")

            stays, masked = ~np.isin(y_test, classes), published.copy()
            masked[:, classes] = -np.inf
            before, after = (
                (logits.argmax(1) == y_test)[stays].mean()
                for logits in (masked, _logits(download, x_test))
            )
            print(*report.candidates, report.reason, report.residual, report.seconds, sep="\n")
            print(
                f"{name}: {report.verdict}, {report.guarantee}; accuracy {after:.4f}, against "
                f"{before:.4f} for the masked original; {seconds:.0f} s to the download, against "
                f"{plain:.0f} s: {plain / seconds:.0f} times faster",
                flush=True,
            )
            assert abs(after - report.accuracy.unlearned.retain_test) < 1e-9, "the report differs"


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), sys.argv[4:])
