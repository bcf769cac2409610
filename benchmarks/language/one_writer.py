"""Has one writer leave a model that was fine-tuned on the essays, exactly, on a real service.

It compares `sisa` with averaged weights against the plain fine-tuning, in time and held-out loss.

    python -m benchmarks.language.one_writer empathic_reactions.csv
"""

import argparse
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.language.essays import READ, read_essays, write_rows
from benchmarks.language.vocabulary import save_with_cut_vocabulary
from benchmarks.one_person.service import bench

BASE = "EleutherAI/pythia-14m"
PLAIN = {
    "optimizer": "adamw",
    "lr": 2e-4,
    "epochs": 3,
    "batch_size": 16,
    "schedule": "linear",
    "clip_grad_norm": 1.0,
}
SHARDED = PLAIN | {
    "lr": 3e-4,
    "epochs": 2,
    "batch_size": 4,
    "strategy": {"name": "sisa", "shards": 16, "aggregate": "weights"},
}


@torch.no_grad()
def held_out_loss(folder: Path, essays: list[dict]) -> float:
    """Has the library compute a folder's mean loss over the tokens of the test writers."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    total, count = 0.0, 0
    for essay in essays:
        if essay["split"] == "test":
            tokens = tokenizer.encode(essay["text"] + tokenizer.eos_token, return_tensors="pt")
            total += model(tokens, labels=tokens).loss.item() * (tokens.shape[1] - 1)
            count += tokens.shape[1] - 1
    return total / count


def main() -> None:
    """Prints the seconds and the loss of each model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("essays", type=Path)
    essays = read_essays(parser.parse_args().essays)
    with bench() as service:
        client, folder = service.client, service.folder
        size = save_with_cut_vocabulary(BASE, [essay["text"] for essay in essays], folder / "base")
        print(f"{size} tokens; the base's loss is {held_out_loss(folder / 'base', essays):.3f}")
        dataset = client.add_dataset(write_rows(essays, folder / "essays.jsonl"), **READ)
        models = {}
        for name, recipe in (("plain", PLAIN), ("sharded", SHARDED)):
            began = time.perf_counter()
            training = recipe | {"init": folder / "base"}
            models[name] = client.add_model(None, dataset, training=training, metric="log_loss")
            seconds, training = time.perf_counter() - began, models[name].training["seconds"]
            print(f"{name}: {training:.1f} s of training, {seconds:.1f} s in all", flush=True)
        loss = held_out_loss(client.download(models["plain"], folder / "plain"), essays)
        print(f"plain: loss {loss:.3f}", flush=True)
        client.delete_model(models["plain"])  # or the writer would be removed from it too
        seconds, report = service.delete(models["sharded"], {"subjects": [essays[0]["writer"]]})
        print(f"deletion: {report.seconds}, {seconds:.1f} s in all", flush=True)
        loss = held_out_loss(client.download(models["sharded"], folder / "after"), essays)
        print(f"after the deletion: loss {loss:.3f}")


if __name__ == "__main__":
    main()
