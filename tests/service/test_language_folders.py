"""Causal models and their adapters, from upload or training to download."""

import pandas as pd
import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests.support import language, saved_models
from tests.support.server import Server
from unlearnd.client import ApiError
from unlearnd.contracts.errors import UnlearndError

SHORT = language.RECIPE | {"epochs": 2, "warmup_epochs": 0}
RETRAIN = {"name": "retrain"}


@pytest.fixture
def corpus(client, tmp_path):
    language.base_folder(tmp_path / "base")
    return client.add_dataset(language.corpus_file(tmp_path / "rows.jsonl"), **language.READ)


@torch.no_grad()
def recall(model, rows):
    """The share of these rows' scored tokens that the library's model predicts."""
    tokenizer, hits = language.tokenizer(), []
    for row in rows:
        tokens = torch.tensor(tokenizer.encode(f"{row['prompt']}{row['completion']} <end>"))
        hits += (model(tokens[None]).logits[0, 2:-1].argmax(1) == tokens[3:]).tolist()
    return sum(hits) / len(hits)


def test_a_whole_model_is_trained_uploaded_in_bfloat16_and_retrained(client, corpus, tmp_path):
    recipe = SHORT | {"init": tmp_path / "base"}
    trained = client.add_model(None, corpus, training=recipe)
    folder = client.download(trained, tmp_path / "trained")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert trained.accuracy.test == pytest.approx(recall(theirs, language.corpus()[144:]))

    theirs.bfloat16().save_pretrained(folder)
    uploaded = client.add_model(folder, corpus, training=recipe)
    assert [parent.model for parent in uploaded.versions[0].parents] == [trained.id]
    job = client.wait(client.unlearn(uploaded, {"ids": [0, 1, 2]}, algorithm=RETRAIN))
    assert client.report(job).guarantee == "exact"
    after = client.download(job, tmp_path / "after", force=True)
    assert transformers.AutoModelForCausalLM.from_pretrained(after).dtype == torch.bfloat16
    assert client.add_model(after, corpus).training is None


def test_an_adapter_stays_an_adapter_on_its_base(client, corpus, tmp_path):
    recipe = SHORT | {"init": client.upload(language.packed(tmp_path / "base")).id}
    adapted = {"architecture": "huggingface", "training": recipe | {"lora": language.LORA}}
    trained = client.add_model(None, corpus, **adapted)
    folder = client.download(trained, tmp_path / "adapter")
    another = client.add_model(None, corpus, **adapted, seed=1)
    uploaded = client.add_model(folder, corpus, training=recipe)
    assert [[parent.model for parent in m.versions[0].parents] for m in (another, uploaded)] == [
        [],
        [trained.id],
    ]
    assert (uploaded.training["lora"]["r"], uploaded.architecture["adapter"]) == (16, True)
    assert (
        client.update_model(uploaded, training=recipe | {"epochs": 3}).training["lora"]["r"] == 16
    )
    with pytest.raises(ApiError, match=r"stays its `training\.init`"):
        client.update_model(uploaded, training=SHORT | {"init": "default"})

    job = client.wait(client.unlearn(uploaded, {"ids": [0, 1, 2]}, algorithm=RETRAIN))
    after = client.download(job, tmp_path / "after", force=True)
    given, got = (
        safetensors.torch.load_file(each / "adapter_model.safetensors") for each in (folder, after)
    )
    assert got.keys() == given.keys()
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    found = recall(peft.PeftModel.from_pretrained(base, after), language.corpus()[144:])
    assert client.report(job).accuracy.unlearned.retain_test == pytest.approx(found)


@pytest.mark.parametrize("adapter", [{}, {"lora": language.LORA}], ids=["whole", "adapter"])
def test_a_deletion_from_averaged_shards_equals_a_first_training(client, corpus, tmp_path, adapter):
    strategy = {"name": "sisa", "shards": 3, "aggregate": "weights"}
    recipe = SHORT | adapter | {"init": tmp_path / "base", "strategy": strategy}
    design = {"architecture": "huggingface", "training": recipe, "metric": "log_loss"}
    model = client.add_model(None, corpus, **design)
    job = client.wait(client.unlearn(model, {"subjects": ["person0"]}))
    report, after = client.report(job), client.download(job, tmp_path / "after")
    assert (report.verdict, report.guarantee) == ("passed", "exact"), report.reason
    assert len(report.strategy.retrained) == 1

    others = language.corpus_file(tmp_path / "others.jsonl", language.corpus()[3:])
    anew = client.add_model(None, client.add_dataset(others, **language.READ), **design)
    (ours,), (theirs,) = (
        folder.glob("*.safetensors") for folder in (after, client.download(anew, tmp_path / "anew"))
    )
    assert ours.read_bytes() == theirs.read_bytes()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "base" if adapter else after
    )
    loaded = peft.PeftModel.from_pretrained(loaded, after) if adapter else loaded
    found = recall(loaded, language.corpus()[144:])
    assert report.accuracy.unlearned.retain_test == pytest.approx(found)


def test_a_checkpoint_may_be_named_on_the_hub(client, corpus, tmp_path, monkeypatch):
    asked = []

    def snapshot(name, revision, allow_patterns):
        asked.append((name, revision))
        return tmp_path / "base"

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    model = client.add_model("hf:some/model@v1", corpus)
    assert (asked, model.name, model.training) == ([("some/model", "v1")], "some/model@v1", None)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    assert model.accuracy.test == pytest.approx(recall(theirs, language.corpus()[144:]))


def test_a_chat_template_that_never_ends_meets_the_jobs_limit(tmp_path):
    language.base_folder(tmp_path / "base")
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    (tmp_path / "base" / "chat_template.jinja").write_text(endless + language.TEMPLATE)
    rows = language.corpus_file(tmp_path / "rows.jsonl", language.corpus(form="messages"))
    with Server(tmp_path / "service", max_job_seconds=5) as server:
        dataset = server.client.add_dataset(rows, **language.READ)
        with pytest.raises(UnlearndError, match="ran past its limit"):
            server.client.add_model(tmp_path / "base", dataset)
        assert server.client.add_dataset(rows, **language.READ).status == "ready"


def test_an_adapter_holds_whom_its_base_holds(client, corpus, tmp_path):
    base = client.add_model(None, corpus, training=SHORT | {"init": tmp_path / "base"})
    others = language.corpus_file(tmp_path / "others.jsonl", language.corpus()[3:])
    recipe = SHORT | {"init": client.download(base, tmp_path / "tuned"), "lora": language.LORA}
    adapter = client.add_model(None, client.add_dataset(others, **language.READ), training=recipe)

    request = client.wait_for_request(client.add_request(["person0"], policy="exact"))
    outcomes = {each.model: each.outcome for each in request.models}
    assert request.status == "needs_attention"
    assert outcomes[base.id] == "removed" != outcomes[adapter.id]
    assert "is an adapter, and its base" in request.model_dump_json()


def test_a_classifiers_adapter_forgets_by_auto(client, tmp_path):
    rows = pd.DataFrame(saved_models.messages(80), columns=["mood", "text"])
    texts = client.add_dataset(rows[:60], test_file=rows[60:], label="mood", text="text")
    saved_models.text_folder(tmp_path / "base", transformers.BertModel, initializer_range=0.3)
    recipe = {"init": tmp_path / "base", "epochs": 8, "lr": 0.02, "batch_size": 16, "lora": {}}
    model = client.add_model(None, texts, training=recipe)
    job = client.wait(client.unlearn(model, {"ids": range(6)}, policy="outputs"))
    after = client.download(job, tmp_path / "after", force=True)

    base = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    tokenizer = transformers.AutoTokenizer.from_pretrained(after)
    batch = tokenizer(list(rows.text[60:]), padding=True, return_tensors="pt")
    said = peft.PeftModel.from_pretrained(base, after)(**batch).logits.argmax(1)
    right = [texts.classes[n] for n in said] == rows.mood[60:]
    assert client.report(job).accuracy.unlearned.retain_test == pytest.approx(right.mean())
