"""A trainer for an `opaque` model: a perceptron that tags each token of a sentence.

Each row has the lists `tokens` and `tags`. The model is a JSON file, whose features spell out the
words that it has learnt from.
"""

import json
import os
import random
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow.parquet as pq

folder = Path(os.environ["UNLEARND_JOB"])
job = json.loads((folder / "job.json").read_text())
train, test = (
    pq.read_table(folder / f"{split}.parquet").to_pylist() for split in ("train", "test")
)
known = sorted({tag for row in train for tag in row["tags"]})
weights: defaultdict[str, Counter[str]] = defaultdict(Counter)


def features(tokens: list[str], at: int) -> list[str]:
    word, before = tokens[at], tokens[at - 1] if at else ""
    return [f"word {word}", f"after {before}", f"capital {word[:1].isupper()}"]


def tag_for(seen: list[str]) -> str:
    return max(known, key=lambda tag: sum(weights[name][tag] for name in seen if name in weights))


shuffler = random.Random(job["seed"])
for _ in range(job["arguments"].get("epochs", 5)):
    for row in shuffler.sample(train, len(train)):
        for at, tag in enumerate(row["tags"]):
            seen = features(row["tokens"], at)
            if (guess := tag_for(seen)) != tag:
                for name in seen:
                    weights[name].update({tag: 1, guess: -1})

hits = [tag_for(features(r["tokens"], at)) == tag for r in test for at, tag in enumerate(r["tags"])]
vocabulary = sorted({token for row in train for token in row["tokens"]})
tagger = {"tags": known, "vocabulary": vocabulary, "weights": weights}
(folder / "output/tagger.json").write_text(json.dumps(tagger, sort_keys=True))
(folder / "output/metrics.json").write_text(json.dumps({"token_accuracy": sum(hits) / len(hits)}))
