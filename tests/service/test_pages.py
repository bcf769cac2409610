"""`report.html` and the dashboard's files, over HTTP."""

import base64
import hashlib
import re
from html.parser import HTMLParser

import httpx
import numpy as np
import pytest

from tests.support import samples
from tests.support.launcher import unlearnd
from tests.support.people import Office
from unlearnd.contracts.checks import CHECKS
from unlearnd.contracts.plots import RowPlots
from unlearnd.contracts.report import Report
from unlearnd_service.reports import words
from unlearnd_service.reports.deletion import deletion_page
from unlearnd_service.reports.page import PageContext
from unlearnd_service.views import pages

PEOPLE = ["Ada Marker", "Bo <i>Second</i>", "Cy Third"]


class Page(HTMLParser):
    """Also checks what holds for every page: it runs nothing, and fetches nothing."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self._texts = html, [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._texts).split())
        self.charts = [given["aria-label"] for tag, given in self.tags if tag == "svg"]
        self.pictures = [given for tag, given in self.tags if tag == "img"]
        assert not re.search(r"\b(nan|inf|None)\b", re.sub(r"base64,[^\"]*", "", html))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        assert tag != "script"
        for name, value in attributes:
            assert not name.startswith(("on", "style"))
            assert name not in ("src", "href") or value.startswith("data:")

    def handle_data(self, data):
        if self.lasttag != "style":
            self._texts.append(data)


def page_of(http, job, **query):
    return Page(http.get(f"/jobs/{job.id}/report.html", params=query).raise_for_status().text)


def forget_a_face(client, folder):
    labels = np.arange(180) % 3
    pictures = np.random.default_rng(0).integers(60, size=(180, 6, 6), dtype=np.uint8)
    pictures[np.arange(180), labels] += 190
    arrays = {"x_train": pictures[:90], "x_test": pictures[90:], "classes": np.array(PEOPLE)}
    arrays |= {"y_train": labels[:90], "y_test": labels[90:]}
    dataset = client.add_dataset(samples.save(folder, arrays))
    model = client.add_model(
        None, dataset, name="door", architecture=samples.MLP, training=samples.RECIPE
    )
    client.add_baselines(model, {"classes": [0]}, count=1)
    request = client.unlearn(model, {"classes": [0]}, reference="DSR-7", attention_maps=True)
    return client.wait(request)


@pytest.fixture(scope="module")
def job(shared_project, tmp_path_factory):
    return forget_a_face(shared_project.client, tmp_path_factory.mktemp("faces"))


@pytest.mark.smoke
def test_the_verdict_comes_first_then_three_models_side_by_side(client, http, job):
    page, report = page_of(http, job), client.report(job)

    order = ["Passed", report.reason, "What was checked", "Before and after", "For engineers"]
    assert sorted(order, key=page.text.index) == order
    sides = [getattr(report.accuracy, side).forget for side in words.SIDES]
    assert "(trained on) " + " ".join(f"{share:.1%}" for share in sides) in page.text
    for plot in ("uncertainty", "taken for which", "decision space"):
        titles = [chart.partition(":")[0] for chart in page.charts if plot in chart]
        assert titles == ["Before", "After", "Retrained"]
    assert sum("ROC" in chart or "each class" in chart for chart in page.charts) == 2
    assert len(page.pictures) == 6 * 4
    assert all(check.name in CHECKS for check in report.checks)


@pytest.mark.smoke
def test_the_policy_allows_the_pages_own_style_and_holds_in_a_saved_copy(http, job):
    answer = http.get(f"/jobs/{job.id}/report.html")
    policy = answer.headers["content-security-policy"]
    style = re.search("<style>(.*)</style>", answer.text, re.DOTALL)[1]

    assert policy.startswith("default-src 'none'; ")
    assert base64.b64encode(hashlib.sha256(style.encode()).digest()).decode() in policy
    meta = {"http-equiv": "Content-Security-Policy", "content": policy}
    assert ("meta", meta) in Page(answer.text).tags
    assert answer.headers["cache-control"] == "no-store"


@pytest.mark.smoke
def test_no_page_names_a_removed_class_and_an_anonymous_one_names_nobody(http, job):
    page, anonymous = page_of(http, job), page_of(http, job, anonymous=True)

    assert all(name in page.text for name in (*PEOPLE[1:], "door", "DSR-7"))
    assert "Ada" not in page.text
    assert not re.search(r"\b(Ada|Bo|Cy|door|DSR-7)\b", anonymous.text)
    assert anonymous.pictures == []
    assert not any("decision space" in chart for chart in anonymous.charts)
    assert not re.search("Ada|Second|png", http.get(f"/jobs/{job.id}/report").text)


def test_the_page_outlives_a_purge_and_its_model_without_the_rows(client, http, tmp_path):
    job = forget_a_face(client, tmp_path)
    before = page_of(http, job)
    dry_run = client.wait(client.purge(job.model, dry_run=True))
    assert "A purge would take 60 rows of 1 request" in page_of(http, dry_run).text
    assert page_of(http, job).pictures == before.pictures

    purge = client.wait(client.purge(job.model))

    assert re.search("destroyed 60 rows of 1 request.* DSR-7", page_of(http, purge).text)
    after = page_of(http, job)
    assert after.pictures == []
    logged = http.get("/audit-log", params={"target": job.id, "action": "pictures.downloaded"})
    assert len(logged.json()["items"]) == 2
    assert after.charts == [chart for chart in before.charts if "decision space" not in chart]
    assert after.text.count("was destroyed when their data was purged") == 2

    client.delete_model(job.model)
    assert page_of(http, job).charts == after.charts
    assert "Second" not in page_of(http, job).text


@pytest.mark.smoke
def test_a_report_from_before_there_were_plots_says_so(client, http, job):
    stored = http.get(f"/jobs/{job.id}/report").json()
    del stored["plots"]
    page = Page(deletion_page(Report.model_validate(stored), None, PageContext(job)))
    assert "This report was made without plots" in page.text
    assert stored["reason"] in page.text


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"classes": [1]}, "The model's answers still give the rows away."),
        ({"ids": [3]}, "With so few rows, the shape is mostly chance."),
        ({"subjects": ["q1"]}, "Nothing to forget"),
    ],
)
def test_each_verdict_is_put_in_plain_words(client, http, model, rule, said):
    trial = client.wait(client.unlearn(model, rule, algorithm=samples.QUICK, promote=False))
    text = page_of(http, trial).text
    assert said in text
    assert "This was a trial" in text


def test_an_experiment_shows_distributions_and_settings_curves(client, http, model):
    grid = {"lr": [0.001, 0.1, 1e30], "optimizer": ["sgd", "adam"]}
    methods = {"finetune": grid, "boundary_shrink": {}}
    job = client.wait(client.compare(model, {"classes": [1]}, methods, repeats=2, baselines=1))

    page, best = page_of(http, job), client.experiment_report(job).best[0]

    assert f"{best.method} ranks first, with a metric of {best.metric.mean:.3f}" in page.text
    assert {
        "The metric of each run, by method",
        "The validation metric against lr",
        "The validation metric against optimizer",
    } <= set(page.charts)
    assert "2 runs diverged" in page.text


def test_a_job_without_a_report_has_no_page(http, model):
    answer = http.get(f"/jobs/{model.job}/report.html")
    assert (answer.status_code, "has no report" in answer.json()["detail"]) == (404, True)


@pytest.mark.smoke
def test_the_command_line_saves_the_page(project, http, job, tmp_path):
    environment = project.environment()
    unlearnd("page", job.id, "-o", tmp_path / "filed.html", "--anonymous", environment=environment)
    assert (tmp_path / "filed.html").read_text("utf-8") == page_of(http, job, anonymous=True).html


@pytest.mark.smoke
def test_the_dashboard_serves_its_own_files_without_a_key_and_no_others(server):
    with httpx.Client(base_url=server.url) as http:
        index, script = http.get("/"), http.get("/dashboard/views/job.js")
        assert "script-src 'self';" in index.headers["content-security-policy"]
        assert script.headers["content-type"] == "text/javascript; charset=utf-8"
        known = {"If-None-Match": script.headers["etag"]}
        assert http.get("/dashboard/views/job.js", headers=known).status_code == 304
        for other in ("views", "%2e%2e/__init__.py", "%2e%2e/%2e%2e/jobs"):
            assert http.get(f"/dashboard/{other}").status_code == 404
        assert http.get("/whoami").status_code == 401


def test_in_a_batch_each_page_shows_only_its_own_pictures_and_points(tmp_path, monkeypatch):
    office, random = Office(tmp_path, monkeypatch), np.random.default_rng(0)
    labels = np.arange(180) % 3
    pictures = random.integers(0, 60, (180, 8, 8), dtype=np.uint8)
    pictures[np.arange(180), labels] += 190
    arrays = {"x_train": pictures[:90], "x_test": pictures[90:]}
    _, model = office.trained(arrays | {"y_train": labels[:90], "y_test": labels[90:]})
    options = {"model": model, "policy": "exact", "attention_maps": True}
    rules = ([0], [1, 2], [*range(10, 30)])
    locations = [office.send("/unlearn", forget={"ids": ids}, **options) for ids in rules]
    assert {office.finish(location)["version"] for location in locations} == {2}

    def shown(location):
        page = Page(office.http.get(f"{location}/report.html").text)
        own = {each["src"] for each in page.pictures if each["alt"] == "A picture to forget"}
        rings = sum("forgotten" in given.get("class", "") for _, given in page.tags)
        return own, rings // 2  # before and after

    each = [shown(location) for location in locations]
    assert [(len(own), rings) for own, rings in each] == [(1, 1), (2, 2), (6, 20)]
    assert len(set().union(*(own for own, _ in each))) == 9

    def as_an_earlier_release_stored(*arguments, read=pages._row_plots):
        positions = {"space": {"rows"}, "attention": {"rows": {"__all__": {"row"}}}}
        return RowPlots(**read(*arguments).model_dump(exclude=positions))

    monkeypatch.setattr(pages, "_row_plots", as_an_earlier_release_stored)
    assert shown(locations[0]) == (set(), 0)
