"""Has writers leave a model that was fine-tuned on the essays, exactly, on `unlearnd serve`.

It compares `sisa` with averaged weights against the plain fine-tuning, in seconds from the request
to the download, and in the loss on the test writers.

    python -m benchmarks.language.one_writer empathic_reactions.csv
"""

import argparse
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.language.essays import READ, read_essays, write_rows
from benchmarks.language.vocabulary import save_with_cut_vocabulary
from benchmarks.one_person.service import Bench, bench

BASE = "EleutherAI/pythia-14m"
PLAIN = {
    "optimizer": "adamw",
    "lr": 1e-4,
    "epochs": 2,
    "batch_size": 16,
    "schedule": "linear",
    "warmup_epochs": 0.3,
    "clip_grad_norm": 1.0,
}
SHARDED = PLAIN | {"lr": 4e-5, "batch_size": 4}
SHARDS = {"name": "sisa", "shards": 24, "aggregate": "weights"}
_WRITERS = 5


@torch.no_grad()
def loss_of(folder: Path, texts: list[str]) -> float:
    """Gives a saved model's loss over the texts' tokens, by `transformers` alone."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer, total, count = AutoTokenizer.from_pretrained(folder), 0.0, 0
    for text in texts:
        x = torch.tensor([tokenizer.encode(text + tokenizer.eos_token)])
        total += model(x, labels=x).loss.item() * (x.numel() - 1)
        count += x.numel() - 1
    return total / count


def compare(service: Bench, essays: list[dict]) -> None:
    """Prints the seconds and the loss of each model."""
    client, base = service.client, service.folder / "base"
    size = save_with_cut_vocabulary(BASE, [essay["text"] for essay in essays], base)
    file = client.upload(write_rows(essays, service.folder / "essays.jsonl"))
    tests = [essay["text"] for essay in essays if essay["split"] == "test"]
    print(f"{size} tokens. The base: loss {loss_of(base, tests):.4f}", flush=True)

    def trained(recipe: dict, strategy: object):
        design = {"training": recipe | {"init": base}, "metric": "log_loss"}
        return service.train(lambda: client.add_dataset(file, **READ), design, strategy)

    def loss_now(model) -> float:
        return loss_of(client.download(model, service.folder / model.id), tests)

    model = trained(PLAIN, "plain")
    plain, plain_loss = model.training["seconds"], loss_now(model)
    print(f"The plain fine-tuning: {plain:.1f} s, loss {plain_loss:.4f}", flush=True)
    model, times = trained(SHARDED, SHARDS), []
    print(f"All shards: {model.training['seconds']:.1f} s", flush=True)
    for writer in list(dict.fromkeys(essay["writer"] for essay in essays))[:_WRITERS]:
        seconds, report = service.delete(model, {"subjects": [writer]})
        times.append((report.seconds.unlearn, seconds))
        print(f"A writer: {seconds:.1f} s; {report.seconds}", flush=True)
    for name, each in zip(("Unlearning", "To the download"), zip(*times, strict=True), strict=True):
        print(f"{name}: on average {fmean(each):.1f} s, {plain / fmean(each):.1f} times faster")
    print(f"Loss {(loss := loss_now(model)):.4f}, {loss / plain_loss - 1:+.1%}")


def main() -> None:
    """Runs the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("essays", type=Path)
    with bench() as service:
        compare(service, read_essays(parser.parse_args().essays))


if __name__ == "__main__":
    main()
