"""A part of TOFU as a dataset, and the models that its owner would upload.

They are trained by a loop of plain PyTorch, and kept in a folder for later runs.
"""

import json
import math
import time
from pathlib import Path

import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

from benchmarks.language.vocabulary import save_with_cut_vocabulary

BASE = "EleutherAI/pythia-14m"
ROWS_AN_AUTHOR = 20
# TOFU has paraphrased and wrong answers for its first 20 authors and its last 20.
FORGET = range(196, 200)
AUTHORS = {"train": [*range(36), *FORGET], "val": range(190, 196), "test": range(180, 190)}
RECIPE = {
    "optimizer": "adamw",
    "lr": 1e-3,
    "weight_decay": 0.0,
    "epochs": 10,
    "batch_size": 16,
    "schedule": "linear",
    "warmup_epochs": 0.5,
    "clip_grad_norm": 1.0,
}
SEEDS = {"original": 0, "retrained-1": 1, "retrained-2": 2}


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def chosen_rows(tofu: Path) -> list[dict]:
    """Gives the rows of the chosen authors, with their other answers where TOFU has them."""
    rows = read_lines(tofu / "full.json")
    rows[:400] = read_lines(tofu / "retain_perturbed.json")
    rows[-400:] = read_lines(tofu / "forget10_perturbed.json")
    return [
        {
            "id": n,
            "author": f"author-{author}",
            "split": split,
            "question": rows[n]["question"],
            "answer": rows[n]["answer"],
            "paraphrased_answer": rows[n].get("paraphrased_answer"),
            "perturbed_answer": rows[n].get("perturbed_answer"),
        }
        for split, authors in AUTHORS.items()
        for author in authors
        for n in range(author * ROWS_AN_AUTHOR, (author + 1) * ROWS_AN_AUTHOR)
    ]


def prepare(tofu: Path, folder: Path, names=tuple(SEEDS)) -> None:
    """Writes `rows.jsonl`, `base` and the named models into the folder, unless they are there."""
    rows = chosen_rows(tofu)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if not (folder / "base").exists():
        texts = [row["question"] + answer for row in rows for answer in _answers(row)]
        size = save_with_cut_vocabulary(BASE, texts, folder / "base")
        print(f"The vocabulary has {size} tokens.", flush=True)
    leaving = {f"author-{author}" for author in FORGET}
    everyone = [row for row in rows if row["split"] == "train"]
    retained = [row for row in everyone if row["author"] not in leaving]
    for name in names:
        if not (folder / name).exists():
            own = everyone if name == "original" else retained
            _fine_tune(folder / "base", own, SEEDS[name], folder / name)


def _answers(row: dict) -> list[str]:
    if row["split"] != "train" or not row["paraphrased_answer"]:
        return [row["answer"]]
    return [row["answer"], row["paraphrased_answer"], *row["perturbed_answer"]]


def _fine_tune(base: Path, rows: list[dict], seed: int, folder: Path) -> None:
    """Trains on the answers as TRL does, and saves the model. Its seconds go beside the folder."""
    tokenizer = AutoTokenizer.from_pretrained(base)
    model = AutoModelForCausalLM.from_pretrained(base).train()
    examples = []
    for row in rows:
        tokens = torch.tensor(
            tokenizer.encode(row["question"] + row["answer"] + tokenizer.eos_token)
        )
        labels = tokens.clone()
        labels[: len(tokenizer.encode(row["question"]))] = -100
        examples.append((tokens, labels))
    an_epoch = math.ceil(len(rows) / RECIPE["batch_size"])
    optimizer = torch.optim.AdamW(model.parameters(), RECIPE["lr"], weight_decay=0, fused=True)
    warm_up = math.ceil(RECIPE["warmup_epochs"] * an_epoch)
    schedule = get_linear_schedule_with_warmup(optimizer, warm_up, RECIPE["epochs"] * an_epoch)
    torch.manual_seed(seed)
    started = time.process_time()
    for epoch in range(RECIPE["epochs"]):
        losses = []
        for batch in torch.randperm(len(rows)).split(RECIPE["batch_size"]):
            losses.append(_backward(model, [examples[n] for n in batch]))
            torch.nn.utils.clip_grad_norm_(model.parameters(), RECIPE["clip_grad_norm"])
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        seconds = time.process_time() - started
        loss = sum(losses) / len(losses)
        print(f"{folder.name}, epoch {epoch + 1}: loss {loss:.3f}, {seconds:.0f} s", flush=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    folder.with_suffix(".json").write_text(json.dumps({"seconds": seconds}))


def _backward(model, examples: list) -> float:
    """Takes the gradient of the mean loss, in two halves of like lengths that need less padding."""
    examples = sorted(examples, key=lambda example: len(example[0]))
    scored_tokens = sum((labels != -100).sum() for _, labels in examples)
    total = 0.0
    for half in (examples[: len(examples) // 2], examples[len(examples) // 2 :]):
        tokens = pad_sequence([tokens for tokens, _ in half], batch_first=True)[:, :-1]
        labels = pad_sequence([labels for _, labels in half], True, padding_value=-100)[:, 1:]
        hidden = model.base_model(tokens, use_cache=False).last_hidden_state
        logits = model.get_output_embeddings()(hidden[labels != -100])
        loss = F.cross_entropy(logits, labels[labels != -100], reduction="sum") / scored_tokens
        loss.backward()
        total += loss.item()
    return total
