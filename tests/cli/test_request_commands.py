"""`unlearnd request`, for a list in a workbook and for someone who is in no dataset."""

import json

from typer.testing import CliRunner

from tests.support import people, samples
from tests.support.files import workbook
from unlearnd.cli import app


def test_a_request_is_closed_opened_again_and_checked_by_name(project, tmp_path, monkeypatch):
    def run(command, code=0):
        settings = {"UNLEARND_URL": project.url, "UNLEARND_API_KEY": project.key.secret}
        result = CliRunner().invoke(app, command, env=settings, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.xlsx").write_bytes(workbook(s=[["Ticket", "Customer"], [7, "p1"], [8, "x"]]))
    names = "--subjects-file list.xlsx --column customer"
    id = json.loads(run(f"request add {names} --received-at 2020-12-20 --json", 4))["id"]

    assert "due 2021-01-19  done  closed LATE" in run(
        f"request retry {id} --accept-not-found --wait"
    )
    project.client.add_dataset(samples.save(tmp_path, people.blobs()))

    assert "4 rows stored" in run(f"request show {id} --wait")
    outcomes = run(f"request check {id} p2 {names}").splitlines()
    assert outcomes == ["p2: not_in_request", "p1: not_trained_on", "x: not_found"]
    (tmp_path / "first.json").write_text(run(f"certificate {id} --number 1"))
    (tmp_path / "key.pem").write_text(project.client.public_key())
    assert "Nobody matched" in run("verify first.json --key key.pem")
