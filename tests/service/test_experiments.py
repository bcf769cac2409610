import csv
import io
import json
import time

import numpy as np
import pytest

from tests.support import samples
from tests.support.launcher import unlearnd
from tests.support.prerequisites import MEASURES_OF_LANGUAGE
from tests.support.samples import MLP, RECIPE
from unlearnd.contracts.experiment_report import Comparison, Measures, Result
from unlearnd.contracts.experiments import ExperimentRequest
from unlearnd.contracts.recipe import Recipe
from unlearnd.core.deletions.experiments import parts_of
from unlearnd_service.views.experiment_csv import as_csv

RULE = {"classes": [1]}
SHORT_RECIPE = RECIPE | {"epochs": 10}
ONE_RUN = {"repeats": 1, "baselines": 1, "short_retraining": False, "attacked": 0}


def add_model(client, checkpoint, folder, name, training=SHORT_RECIPE, arrays=None):
    """Its training rows have the ids <name>0, <name>1, and so on."""
    arrays = arrays or samples.blobs()
    arrays["id_train"] = np.array([f"{name}{n}" for n in range(400)])
    dataset = client.add_dataset(samples.save(folder, arrays))
    return client.add_model(checkpoint, dataset, architecture=MLP, training=training)


@pytest.fixture
def model(client, checkpoint, tmp_path, request):
    return add_model(client, checkpoint, tmp_path, request.node.name)


@pytest.fixture(scope="module")
def compared(shared_project, checkpoint, tmp_path_factory):
    """One experiment with all the parts, which several tests read."""
    client = shared_project.client
    model = add_model(client, checkpoint, tmp_path_factory.mktemp("compared"), "secret-id-")
    methods = {
        "finetune": {"lr": [0.0, 0.3, 1e30]},
        "regret": {"layers": [["=1+1"]]},
        "boundary_shrink": {"lr": [0.01]},
    }
    rule = {"ids": [f"secret-id-{n}" for n in range(1, 400, 4)]}
    job = client.wait(client.compare(model, rule, methods, repeats=8, baselines=3, seed=10))
    assert job.status == "succeeded", job.error
    return model, job, client.experiment_report(job)


def finished(client, *arguments, **options):
    job = client.wait(client.compare(*arguments, **options))
    assert job.status == "succeeded", job.error
    return client.experiment_report(job)


def test_the_report_has_a_row_for_each_setting_and_for_both_references(client, http, compared):
    model, job, report = compared
    original, retrained, idle, tuned, wild, misspelt, shrink, *rivals = report.results
    assert [(row.method, row.chosen, row.stacked, len(row.runs)) for row in report.results] == [
        ("original", False, False, 1),
        ("retrained", False, True, 16),
        ("finetune", False, True, 8),
        ("finetune", True, True, 8),
        ("finetune", False, True, 8),
        ("regret", False, True, 8),
        ("boundary_shrink", True, False, 8),
        ("short_retraining", False, True, 8),
        ("short_retraining", False, True, 8),
    ]
    for rival, method in zip(rivals, (shrink, tuned), strict=True):
        assert rival.same_cost_as == [method.method]
        assert rival.work.mean == pytest.approx(method.work.mean, abs=0.11)  # one batch
        assert rival.forget.mean == 0
    attacked = [sum(dict(row.recovery).values()) for row in (original, retrained, tuned, *rivals)]
    assert attacked == [1, 5, 5, 5, 5]
    assert (idle.metric.mean, idle.metric.sd) == pytest.approx((original.metric.mean, 0))
    assert original.forget.mean > 0.9 > 0.1 > retrained.forget.mean
    assert tuned.metric.mean == pytest.approx(np.mean([run.metric for run in tuned.runs]))
    missing = {name for name in Measures.model_fields if not getattr(tuned, name)}
    # These rows leave no trace to attack.
    assert missing == {"tpr_at_1_percent_fpr", "residual", *MEASURES_OF_LANGUAGE}
    assert (report.protocol.epochs, tuned.per_epoch.epochs) == (2, [0, 1, 2])
    assert (wild.diverged, wild.metric, misspelt.metric) == (8, None, None)
    assert "`layers`" in misspelt.error

    assert [run.seed for run in shrink.runs] == list(range(10, 18))
    assert [run.seed for run in tuned.runs] == list(range(18, 26)), "it had rivals, so it ran again"
    stored = {baseline.seed for baseline in client.baselines(model)}
    assert len(stored) == 3
    assert not stored & {run.seed for run in retrained.runs}
    assert idle.epsilon.score == 0 < idle.epsilon.ceiling == retrained.epsilon.score < 1

    assert "secret-id" not in http.get(f"/jobs/{job.id}/report").text
    assert [listed.kind for listed in client.jobs(model)] == ["experiment", "model"]
    assert (job.verdict, client.model(model).head) == (None, 1)


def test_the_best_settings_repeat_their_run_when_pasted_into_a_request(client, compared):
    model, _, report = compared
    assert {best.method for best in report.best} == {"finetune", "boundary_shrink"}
    for best in report.best:
        assert best.worst_run.metric <= best.metric.mean <= best.best_run.metric
        run = best.best_run
        job = client.unlearn(model, RULE, algorithm=best.algorithm, seed=run.seed, promote=False)
        assert client.report(client.wait(job)).score.forgetting == pytest.approx(
            run.forgetting, abs=1e-4
        )
        assert run.per_epoch["forgetting"][-1] == pytest.approx(run.forgetting, abs=1e-4)


def test_the_csv_holds_the_same_figures(client, http, compared):
    model, job, report = compared
    results, runs, epochs = (
        list(csv.DictReader(io.StringIO(client.experiment_csv(job, table))))
        for table in ("results", "runs", "epochs")
    )
    assert [line["method"] for line in results] == [row.method for row in report.results]
    assert (results[3]["lr"], results[3]["chosen"], results[4]["metric_sd"]) == ("0.3", "true", "")
    assert float(results[3]["metric_sd"]) == report.results[3].metric.sd
    assert json.loads(results[3]["algorithm"]) == report.results[3].algorithm
    assert (len(runs), len(epochs)) == (1 + 16 + 7 * 8, 5 * 3)
    assert http.get(f"/jobs/{model.job}/report.csv").status_code == 404


@pytest.mark.smoke
@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@x", " =1", "\t=1"])
def test_text_in_a_csv_is_never_a_formula(text):
    row = Result(method="x", settings={"a": text, "b": -1}, algorithm=None, error=text, runs=[])
    (line,) = csv.DictReader(io.StringIO(as_csv(Comparison(results=[row], best=[]), "results")))
    assert (line["a"], line["b"], line["error"]) == (f"'{text}", "-1", f"'{text}")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"methods": []}, "methods"),
        ({"methods": [{"name": "magic"}]}, "use one of auto"),
        ({"methods": [{"name": "finetune", "grid": {"rate": [1]}}]}, "it takes optimizer, lr"),
        ({"methods": [{"name": "finetune", "grid": {"name": ["regret"]}}]}, "does not take"),
        ({"methods": [{"name": "finetune", "grid": {"lr": []}}]}, "grid.lr"),
        ({"methods": [{"name": "finetune", "grid": {"lr": 0.1}}]}, "grid.lr"),
        ({"methods": [{"name": "finetune", "grid": {"lr": [0.1, -1]}}]}, "finetune, lr"),
        ({"methods": [{"name": "regret", "grid": {"lr": [1] * 99, "c": [1] * 99}}]}, "over 500"),
        ({"methods": [{"name": "regret", "grid": {"lr": [1] * 99}}], "repeats": 999}, "20000 runs"),
        ({"methods": [{"name": "distill"}], "forget": {"where": "x0 > 2"}}, "whole classes"),
        ({"methods": [{"name": "regret", "grid": {"layers": [["0"] * 9999]}}]}, "shorten it"),
        ({"forget": {"classes": [9]}}, "9"),
        ({"forget": {"subjects": ["q1"]}}, "nothing to compare"),
        ({"version": 2}, "versions 1 to 1"),
        ({"seed": 2**31 - 1}, "lower `seed`"),
        ({"repeats": 0}, "repeats"),
    ],
)
def test_a_bad_request_is_refused_at_once(http, compared, change, said):
    body = {"model": compared[0].id, "forget": RULE, "methods": [{"name": "finetune"}]}
    response = http.post("/experiments", json=body | change)
    assert response.status_code == 422
    assert said in response.json()["detail"]


def test_without_a_recipe_it_needs_registered_baselines(client, http, checkpoint, model, tmp_path):
    bare = client.add_model(checkpoint, model.dataset, architecture=MLP)
    body = {"model": bare.id, "forget": RULE, "methods": [{"name": "finetune"}]}
    assert "POST /baselines" in http.post("/experiments", json=body).json()["detail"]
    for seed in (1, 2):
        job = client.wait(
            client.unlearn(model, RULE, algorithm="retrain", seed=seed, promote=False)
        )
        own = client.download(job, tmp_path / f"{seed}.safetensors")
        client.wait(client.add_baselines(bare, RULE, checkpoint=own))
    assert "recipe" in http.post("/experiments", json=body | {"epoch_fraction": 1}).json()["detail"]
    report = finished(client, bare, RULE, ["finetune"], repeats=1)
    assert (report.protocol.baselines, report.protocol.retrained) == (1, 1)
    assert 0.5 < report.results[1].forgetting.mean < 1
    assert report.results[2].algorithm["epochs"] == 5


def test_stored_baselines_are_used_and_surplus_ones_are_held_out(client, model):
    client.wait(client.add_baselines(model, RULE, count=2))
    first, second = sorted(client.baselines(model), key=lambda baseline: baseline.seed)
    report = finished(client, model, RULE, ["finetune"], **ONE_RUN)
    assert {baseline.id for baseline in client.baselines(model)} == {first.id, second.id}
    assert [run.seed for run in report.results[1].runs] == [second.seed]
    assert report.results[1].seconds.mean == second.seconds


def test_no_run_reads_rows_that_earlier_requests_removed(client, http, checkpoint, tmp_path):
    """The rows of class 2 are poisoned: a training that read one would diverge."""
    arrays = samples.blobs()
    arrays["x_train"][arrays["y_train"] == 2] *= 1e30
    training = SHORT_RECIPE | {"optimizer": "sgd"}
    model = add_model(client, checkpoint, tmp_path, "poisoned", training, arrays)
    for label in (2, 1):
        job = client.wait(client.unlearn(model, {"classes": [label]}, algorithm="retrain"))
        assert job.verdict == "passed"

    methods = ["finetune", "amnesiac"]
    head = finished(client, model, {"classes": [3]}, methods, **ONE_RUN)
    upload = finished(client, model, RULE, methods, version=1, **ONE_RUN)
    for report, version, retained in ((head, 3, 100), (upload, 1, 200)):
        assert report.provenance.input_version == version
        assert (report.protocol.forget_rows, report.protocol.retain_rows) == (100, retained)
        assert [row.error for row in report.results] == [None] * 4
    assert upload.results[0].forget.mean > 0.9

    assert client.wait(client.purge(model)).status == "succeeded"
    assert client.experiment_report(upload.job) == upload
    body = {"model": model.id, "forget": {"classes": [3]}, "methods": [{"name": "finetune"}]}
    assert http.post("/experiments", json=body | {"version": 1}).status_code == 410
    after = finished(client, model, {"classes": [3]}, methods, **ONE_RUN)
    assert after.results[2].forgetting.mean == pytest.approx(head.results[2].forgetting.mean)


def test_it_shows_progress_and_can_be_cancelled(client, model):
    job = client.compare(model, RULE, {"finetune": {"epochs": [10**7]}}, **ONE_RUN)
    deadline = time.monotonic() + 120
    while (seen := client.job(job)).progress.fraction < 2 / 3 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (seen.status, seen.progress.stage) == ("running", "comparing")
    assert 2 / 3 <= seen.progress.fraction < 1
    assert client.cancel(job).status == "cancelled"
    after = client.unlearn(model, RULE, algorithm=samples.QUICK, promote=False)
    assert client.wait(after, timeout=60).status == "succeeded"


def test_a_baseline_that_diverges_ends_it_with_the_cause(client, model):
    client.update_model(model, training=SHORT_RECIPE | {"optimizer": "sgd", "lr": 1e30})
    job = client.wait(client.compare(model, RULE, ["finetune"], **ONE_RUN))
    assert job.status == "failed"
    assert "Lower the recipe's `lr`" in job.error


def test_cut_into_many_parts_it_gives_the_same_figures(client, model):
    methods, reports = {"finetune": {"lr": [0.01, 0.3]}}, []
    for seconds in (1, 3600):
        client.update_model(model, training=SHORT_RECIPE | {"seconds": seconds})
        reports.append(finished(client, model, RULE, methods, repeats=2, baselines=1))
    for whole, cut in zip(*(report.results for report in reports), strict=True):
        assert [run.seed for run in whole.runs] == [run.seed for run in cut.runs]
        assert whole.forgetting.mean == pytest.approx(cut.forgetting.mean, abs=1e-4)


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("seconds", "parts"), [(0.01, 5), (100, 2 + 17 + 8 + 2 + 4), (1e300, 2 + 20 + 32 + 10 + 20)]
)
def test_parts_cover_every_run_once(seconds, parts):
    methods = [{"name": "finetune", "grid": {"lr": [1, 2, 3]}}, {"name": "regret"}]
    request = ExperimentRequest(model="m", forget=RULE, methods=methods, repeats=10, baselines=2)
    settings = request.settings("classification", Recipe(epochs=10))
    planned = list(parts_of(request, settings, seconds))

    def covered(work):
        chosen = [part for part in planned if part.work == work]
        return [(n, r) for p in chosen for n in range(*p.items) for r in range(*p.repeats) or [0]]

    for work, items, repeats in (
        ("baselines", 2, 1),
        ("retrained", 20, 1),
        ("runs", 4, 10),
        ("runs_again", 1, 10),
        ("short_retraining", 2, 10),
    ):
        assert covered(work) == [(n, r) for n in range(items) for r in range(repeats)]
    assert len(planned) == parts


def test_the_command_prints_the_table_and_settings_to_paste(project, compared, tmp_path):
    methods = ["-m", "finetune lr=0.01,0.3 optimizer=sgd", "-m", "auto fallback=none"]
    arguments = [compared[0].id, "--class", "1", *methods, "--repeats", "1", "--csv", "out.csv"]
    environment = project.environment()
    done = unlearnd("compare", *arguments, environment=environment, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "retrained" in done.stdout
    pasted = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert {"name": "auto", "budget": None, "fallback": "none"} in pasted
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + 2 + 3 + 2
