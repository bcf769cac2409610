"""What keeps a person at a screen from destroying, deploying or believing the wrong thing."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support import people, samples


def forget(office, model, subject):
    return office.run("/unlearn", model=model, forget={"subjects": [subject]}, policy="exact")


def test_a_confirmed_purge_destroys_only_what_its_dry_run_showed(office):
    dataset, model = office.trained()
    url, first = f"/models/{model}/purge", forget(office, model, "p1")
    shown = office.run(url, dry_run=True)
    forget(office, model, "p2")

    refused = office.run(url, confirm=shown["id"])

    assert (shown["dry_run"], refused["dry_run"], refused["status"]) == (True, False, "failed")
    assert "more than its dry run showed" in refused["error"]
    assert office.get(f"/datasets/{dataset}")["rows"]["train"] == 160
    assert office.http.post(url, json={"confirm": first["id"]}).status_code == 422
    assert office.run(url, confirm=office.run(url, dry_run=True)["id"])["status"] == "succeeded"
    assert office.get(f"/datasets/{dataset}")["rows"]["train"] == 152


def test_a_blocked_dry_run_says_so_in_the_list(office):
    dataset, model = office.trained()
    office.add_model(dataset, people.RECIPE)
    forget(office, model, "p1")
    office.run(f"/models/{model}/purge", dry_run=True)

    (listed,) = office.get("/jobs", kind="purge")["items"]

    assert (listed["dry_run"], listed["blocked"]) == (True, True)


def test_a_superseded_download_warns_and_each_download_names_its_version(office):
    _, model = office.trained()
    older, newer = forget(office, model, "p1"), forget(office, model, "p2")

    stale, head = (office.http.get(f"/jobs/{job['id']}/checkpoint") for job in (older, newer))

    assert "superseded by version 3" in stale.headers["warning"]
    assert "warning" not in head.headers
    assert [reply.headers["unlearnd-version"] for reply in (stale, head)] == ["2", "3"]
    assert "superseded" in office.http.get(f"/jobs/{older['id']}/report").headers["warning"]
    assert [office.get(f"/jobs/{j['id']}")["superseded_by"] for j in (older, newer)] == [3, None]


def test_uploads_are_listed_deleted_with_their_dataset_and_purged_if_refused(office):
    dataset, model = office.trained()
    spare = office.add_dataset(people.blobs(first=100))
    draft = office.http.post("/files", content=b"subject,x\np1,1\n").json()["id"]
    assert office.run("/datasets", name="draft", file=draft)["status"] == "rejected"
    unused = office.http.post("/files", content=b"not read yet").json()["id"]

    def uses():
        return [[use["status"] for use in f["used_by"]] for f in office.get("/files")["items"]]

    assert uses() == [[], ["rejected"], ["ready"], ["ready"]]
    busy = office.http.delete(f"/datasets/{dataset}").json()
    assert (busy["code"], busy["names"]) == ("in_use", {model: "m"})
    office.http.delete(f"/datasets/{spare}", params={"files": True}).raise_for_status()
    assert uses() == [[], ["rejected"], ["ready"]]
    office.ask("p1", purge=True)
    assert [file["id"] for file in office.get("/files")["items"]] == [unused]


def test_a_pending_deletion_can_be_listed_and_has_an_age(office):
    _, model = office.trained()
    forget(office, model, "p1")
    diverging = {"name": "finetune", "lr": 1e30, "epochs": 3}
    failed = office.run("/unlearn", model=model, forget={"subjects": ["p2"]}, algorithm=diverging)

    assert [job["id"] for job in office.get("/jobs", deletion="pending")["items"]] == [failed["id"]]
    figures = office.metrics()
    assert (
        figures["oldest_pending_deletion_age_seconds"] > 0 == figures['queue_depth{lane="compute"}']
    )
    rules = yaml.safe_load((Path(__file__).parents[2] / "docs/reference/alerts.yml").read_text())
    alerts = " ".join(rule["expr"] for rule in rules["groups"][0]["rules"])
    assert set(re.findall(r"unlearnd_(\w+)", alerts)) <= {name.split("{")[0] for name in figures}


def test_no_list_ignores_an_unknown_parameter_and_no_purge_a_dry_run(http, model):
    paths = http.get("/openapi.json").json()["paths"]
    lists = [
        path for path in paths if "'cursor'" in str(paths[path].get("get", {}).get("parameters"))
    ]
    assert {"/jobs", "/requests", "/files", "/audit-log"} <= set(lists)

    replies = [http.get(path.format(id=model.id), params={"staus": "x"}) for path in lists]
    replies.append(http.post(f"/models/{model.id}/purge", params={"dryrun": True}))

    assert {(r.status_code, r.json()["code"]) for r in replies} == {(422, "unknown_parameter")}


def test_the_list_of_methods_has_pages_like_every_other(http):
    whole = http.get("/algorithms").json()["items"]

    first = http.get("/algorithms", params={"limit": 3}).json()
    rest = http.get("/algorithms", params={"cursor": first["next_cursor"]}).json()

    assert (first["items"], rest["items"], rest["next_cursor"]) == (whole[:3], whole[3:], None)


def test_a_refusal_has_all_unknown_names_and_says_which_field_is_wrong(http, model):
    unknown = [f"x{n}" for n in range(14)]
    body = {"model": model.id, "forget": {"subjects": ["p1", *unknown]}}

    refused = http.post("/unlearn", json=body).json()
    invalid = http.post("/unlearn", json=body | {"policy": "some"}).json()

    assert (refused["code"], refused["unmatched"]) == ("unmatched", unknown)
    assert (invalid["code"], invalid["fields"]) == ("validation", ["policy"])
    assert http.get("/jobs", headers={"Authorization": ""}).json()["code"] == "unauthorized"


def test_a_blank_name_is_refused(http, model, data_file):
    design = {"dataset": model.dataset, "architecture": samples.MLP, "training": samples.RECIPE}
    name = {"name": " \u00a0"}
    replies = [
        http.post("/datasets", json=name | {"file": data_file.id}),
        http.post("/models", json=name | design),
        http.post("/keys", json=name | {"role": "read"}),
        http.patch(f"/models/{model.id}", json=name),
        http.patch(f"/datasets/{model.dataset}", json=name),
    ]
    assert {reply.json()["code"] for reply in replies} == {"blank_name"}


@pytest.mark.parametrize(
    ("content", "params"),
    [
        (b"P1, P2, P3", {}),
        ("subject\r\nP1\r\nP2\r\nP3\r\nP1\r\n".encode("utf-16"), {}),
        (b"ticket;customer\n7;P1\n8;P2\n9;P3\n", {"column": "Customer"}),
    ],
)
def test_the_service_reads_a_list_as_the_command_line_does(http, content, params):
    assert http.post("/lists", content=content, params=params).json()["values"] == [
        "P1",
        "P2",
        "P3",
    ]


def test_a_list_in_doubt_is_refused_with_its_columns(http):
    refused = http.post("/lists", content=b"ticket,customer\n7,P1\n").json()
    assert (refused["code"], "'ticket', 'customer'" in refused["detail"]) == (
        "unreadable_list",
        True,
    )
