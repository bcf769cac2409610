"""Methods and experiments on a language model, over HTTP."""

import csv
import io

import pytest

from tests.support import language
from unlearnd.client import ApiError

RULE = {"subjects": language.PEOPLE[:2]}
ONE_RUN = {"repeats": 1, "baselines": 1, "retrained": 1, "attacked": 1}


@pytest.fixture(scope="module")
def model(shared_project, tmp_path_factory):
    client, scratch = shared_project.client, tmp_path_factory.mktemp("language")
    language.base_folder(scratch / "base")
    further = {"paraphrased_answer": "is 1 2", "perturbed_answer": ["is 3 4", "is 5"]}
    rows = [row | further for row in language.corpus(train=8, val=4, test=4)]
    corpus = client.add_dataset(language.corpus_file(scratch / "rows.jsonl", rows), **language.READ)
    recipe = language.RECIPE | {"epochs": 10, "init": scratch / "base"}
    return client.add_model(None, corpus, training=recipe)


def test_a_method_gets_a_language_models_defaults_or_is_refused(client, model):
    job = client.unlearn(model, RULE, algorithm="finetune", policy="outputs", promote=False)
    used = client.report(client.wait(job)).algorithm
    assert (used["optimizer"], used["lr"], used["epochs"]) == ("adamw", 0.005, 1)
    with pytest.raises(ApiError, match=r"not for language models.* npo") as refusal:
        client.unlearn(model, RULE, algorithm="regret")
    assert refusal.value.status == 422


def test_an_experiment_reports_tofus_measures_and_no_text(client, http, model):
    methods = {"npo": {"steps": [4]}, "neggrad_plus": {}}
    job = client.wait(client.compare(model, RULE, methods, **ONE_RUN))
    assert job.status == "succeeded", job.error
    report = client.experiment_report(job)
    assert (report.task, report.protocol.epochs) == ("generation", None)
    assert [row.method for row in report.results[:5]] == [
        "original",
        "retrained",
        *methods,
        "short_retraining",
    ]
    for row in report.results:
        assert None not in (row.metric, row.forget_quality, row.model_utility, row.extraction)
    assert report.results[3].algorithm["epochs_of"] == "forget"

    page, table = http.get(f"/jobs/{job.id}/report.html").text, client.experiment_csv(job)
    assert "Forget quality" in page
    assert "Forget accuracy" not in page
    assert all(line["held_out_loss_mean"] for line in csv.DictReader(io.StringIO(table)))
    assert "person0" not in page + table + report.model_dump_json()
