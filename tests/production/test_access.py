"""Every route in the OpenAPI document: without a key, with too weak a key, with a stranger's."""

import json
import re

import httpx
import pytest

from tests.support import samples
from tests.support.cluster import bearer
from tests.support.launcher import unlearnd
from tests.support.server import API_KEY, clean_environment
from unlearnd.client import ApiError, Client

PUBLIC = {"/livez", "/readyz", "/public-key"}
POSTS_THAT_READ = {
    "/unlearn/preview",
    "/requests/preview",
    "/requests/{id}/check",
    "/lookup",
    "/exclusions/check",
    "/lists",
}
ROLES = ["read", "write", "admin"]


@pytest.fixture(scope="module")
def routes(project):
    paths = httpx.get(f"{project.url}/openapi.json", timeout=90).json()["paths"]
    return {(m.upper(), p): operation for p in paths for m, operation in paths[p].items()}


@pytest.fixture(scope="module")
def stranger(new_project):
    return new_project().furnish()


@pytest.fixture(scope="module")
def job(project):
    trial = project.client.unlearn(
        project.model, {"ids": [1]}, algorithm=samples.QUICK, promote=False
    )
    return project.client.wait(trial)


@pytest.fixture(scope="module")
def asked(project):
    """A request that is done. Its person is held out, so it changes no model."""
    return project.client.wait_for_request(project.client.add_request("q0", reference="DSR-0"))


def role_of(method, path):
    if path.startswith(("/keys", "/projects", "/queue", "/signing-keys")):
        return "admin"
    return "read" if method == "GET" or path in POSTS_THAT_READ else "write"


def test_every_route_but_the_probes_needs_a_valid_key(project, routes):
    revoked = project.client.create_key("former", "admin")
    project.client.revoke_key(revoked)
    wrong = [{}, bearer("unknown"), bearer(revoked.secret), {"Authorization": project.key.secret}]
    with httpx.Client(base_url=project.url) as http:
        for method, path in routes:
            answers = {http.request(method, path, headers=h).status_code for h in wrong}
            assert answers == {200 if path in PUBLIC else 401}, (method, path)


@pytest.mark.parametrize("role", ROLES)
def test_every_route_takes_its_role_and_no_weaker_one(cluster, routes, role):
    api = cluster.apis[0]
    headers = bearer(api.client.create_key("test", role).secret)
    for (method, path), operation in routes.items():
        if path not in PUBLIC:
            status = api.http.request(method, path, headers=headers).status_code
            too_weak = ROLES.index(role) < ROLES.index(role_of(method, path))
            assert status in ({403} if too_weak else {200, 404, 422}), (method, path)
            assert operation["x-role"] == role_of(method, path)


def test_another_projects_things_are_not_found_by_path(
    cluster, project, stranger, job, asked, routes
):
    ids = {
        "files": project.file.id,
        "datasets": project.dataset.id,
        "models": project.model.id,
        "jobs": job.id,
        "keys": project.key.id,
        "requests": asked.id,
    }
    for method, pattern in (route for route in routes if "{id}" in route[1]):
        if pattern.startswith("/queue"):  # the operator's, for every project
            assert stranger.http.request(method, pattern.format(id=job.id)).status_code == 403
            continue
        if pattern.startswith("/webhooks"):  # its own route deletes it
            ids["webhooks"] = project.client.add_webhook(project.url, ["request.due"]).id
        path = pattern.format(id=ids[pattern.split("/")[1]])
        for outsider in (stranger.http, cluster.apis[0].http):  # the operator is one too
            assert outsider.request(method, path, json={}).status_code == 404, (method, path)
        if (method, pattern) == ("DELETE", "/models/{id}"):  # it would work
            path = f"/models/{project.add_model().id}"
        params = {"dry_run": True} if pattern.endswith("/purge") else {}
        own = project.http.request(method, path, json={}, params=params)
        only_experiments = pattern.endswith(".csv") and "Only an experiment" in own.text
        assert own.status_code != 404 or only_experiments, (method, path)


def test_another_projects_things_are_not_found_by_body(project, stranger, routes):
    theirs, own, forget = project, stranger, {"forget": {"ids": [1]}}
    model = {"name": "m", "dataset": own.dataset.id, "architecture": samples.MLP}
    pretrained = {"training": samples.RECIPE | {"init": theirs.file.id}}
    their_model = {"model": theirs.model.id} | forget
    their_checkpoint = {"model": own.model.id, "checkpoint": theirs.file.id} | forget
    bodies = {
        "/datasets": [
            {"name": "d", "file": theirs.file.id},
            {"name": "d", "file": own.file.id, "test_file": theirs.file.id},
            {"name": "d", "file": own.file.id, "follows": theirs.dataset.id},
        ],
        "/models": [
            model | {"dataset": theirs.dataset.id, "training": samples.RECIPE},
            model | {"checkpoint": theirs.file.id},
            model | pretrained,
            model | {"training": samples.RECIPE, "replaces": theirs.model.id},
        ],
        "/unlearn": [their_model],
        "/unlearn/preview": [their_model],
        "/experiments": [their_model | {"methods": [{"name": "finetune"}]}],
        "/baselines": [their_model | {"count": 1}, their_checkpoint],
        "/audits": [their_model | {"checkpoint": own.file.id}, their_checkpoint],
    }
    name_nothing = {"/files", "/keys", "/projects", "/lookup", "/signing-keys/rotate"}
    name_nothing |= {"/requests", "/requests/preview", "/exclusions/check", "/lists", "/webhooks"}
    posts = {path for method, path in routes if method == "POST" and "{" not in path}
    assert posts == bodies.keys() | name_nothing, "a new route needs a case here"

    for path, cases in bodies.items():
        for body in cases:
            assert own.http.post(path, json=body).status_code == 404, (path, body)
    assert own.http.patch(f"/models/{own.model.id}", json=pretrained).status_code == 404
    their_list = own.http.post("/lists", params={"model": theirs.model.id}, content=b"p1")
    assert their_list.status_code == 404
    their_plan = {"confirm": theirs.client.purge(theirs.model, dry_run=True).id}
    assert own.http.post(f"/models/{own.model.id}/purge", json=their_plan).status_code == 404
    assert own.http.post("/projects", json={"name": "mine"}).status_code == 403
    assert own.http.post("/signing-keys/rotate").status_code == 403


def test_no_list_shows_another_projects_things(project, job, asked, new_project, routes):
    newcomer = new_project()
    operator_key = next(newcomer.client.audit_log()).actor  # which created the project
    for path in (path for method, path in routes if method == "GET" and "{" not in path):
        params = {"model": project.model.id} if path == "/jobs" else {}
        answer = newcomer.http.get(path, params=params)
        assert answer.status_code == (403 if path in ("/projects", "/queue") else 200)
        ids = set(re.findall(r"[a-z_]+_[0-9a-f]{20}", answer.text))
        assert ids <= {newcomer.key.id, newcomer.key.project, operator_key}, path


def test_baselines_stay_in_their_project(project, stranger):
    assert project.dataset.sha256 == stranger.dataset.sha256
    project.client.wait(project.client.add_baselines(project.model, {"classes": [0]}, count=1))

    trial = stranger.client.unlearn(
        stranger.model, {"classes": [0]}, algorithm=samples.QUICK, promote=False
    )

    assert len(list(project.client.baselines(project.model))) == 1
    assert list(stranger.client.baselines(stranger.model)) == []
    assert stranger.client.report(stranger.client.wait(trial)).accuracy.baseline is None


def test_a_lookup_sees_only_its_own_project(new_project, stranger):
    project = new_project().furnish()
    project.client.unlearn(project.model, {"subjects": ["q1"]}, reference="DSR-1")
    for asked in ({"subject": "q1"}, {"reference": "DSR-1"}):
        assert [len(each.client.lookup(**asked)) for each in (project, stranger)] == [1, 0]


def test_a_request_reaches_and_excludes_only_in_its_own_project(new_project, stranger):
    project = new_project().furnish()
    request = project.client.add_request("p7")

    assert [model.model for model in request.models] == [project.model.id]
    assert stranger.client.check_exclusions(["p7"]).excluded == []
    assert stranger.client.person("p7").outcome == "not_requested"
    assert stranger.client.model(stranger.model).pending_rows == 0


def test_a_read_key_downloads_and_previews(project, job, tmp_path):
    with Client(project.url, project.client.create_key("auditor", "read").secret) as reader:
        assert reader.download(job, tmp_path / "model.safetensors").stat().st_size
        assert reader.preview(project.model, {"subjects": ["p3"]}).rows == 4


def test_keys_page_by_cursor_and_are_stored_as_digests(cluster, new_project):
    project = new_project()
    made = [project.key, *(project.client.create_key(f"k{n}", "read") for n in range(3))]

    first = project.http.get("/keys", params={"limit": 2}).json()
    project.client.create_key("added between pages", "read")
    second = project.http.get("/keys", params={"limit": 2, "cursor": first["next_cursor"]}).json()

    listed = first["items"] + second["items"]
    assert [(key["id"], key["secret"]) for key in listed] == [(k.id, None) for k in made[::-1]]
    assert second["next_cursor"] is None
    stored = repr([cluster.query(f"SELECT * FROM {table}") for table in ("api_keys", "audit_log")])
    assert not any(secret in stored for secret in (API_KEY, *(key.secret for key in made)))
    with pytest.raises(ApiError, match="last admin key"):
        project.client.revoke_key(project.key)


def test_projects_and_keys_by_command_line(cluster):
    def run(key, *arguments):
        environment = clean_environment(url=cluster.apis[0].url, api_key=key)
        return unlearnd(*arguments, environment=environment)

    admin = run(API_KEY, "project", "create", "radiology").stdout.strip()
    made = json.loads(run(admin, "key", "create", "ci", "--role", "write", "--json").stdout)
    assert "role `admin`" in run(made["secret"], "key", "list").stderr
    assert run(admin, "key", "revoke", made["id"]).returncode == 0

    recovered = unlearnd("key", "recover", "radiology", environment=cluster.environment())
    assert f"{made['id']}  write  revoked" in run(recovered.stdout.strip(), "key", "list").stdout
    assert "radiology" in run(API_KEY, "project", "list").stdout
