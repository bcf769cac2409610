"""`Client.filter_table`, on tables as people save them, and the commands around a request."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import people, samples
from tests.support.files import workbook
from tests.support.launcher import unlearnd
from unlearnd.client import UnlearndError
from unlearnd.data.filtering import open_table


@pytest.fixture(scope="module")
def client(shared_project):
    shared_project.client.add_request([7, "Zoë"])
    return shared_project.client


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("lines", "dropped", "encoding"),
    [
        (["who,note\n", "7,a\n", "007,b\n", '" 7 ","two\nlines"\n', ",c\n"], {1, 3}, "utf-8"),
        (["Export\r\n", "note;Who\r\n", "a,b;Zoë\r\n", "\r\n", "Grüße;8"], {2}, "cp1252"),
        (["who\tx\r\n", "7.0\t1\r\n", "Zoe\u0308\t2\r\n", "70\t3\r\n"], {1, 2}, "utf-16"),
        (["who\n", "8\n", "7\n"], {2}, "utf-8-sig"),
        (
            ['{"who": 7}\n', '{"who": null}\n', '{"who": "Zo\\u00eb"}\n', '{"who": 8}\n'],
            {0, 2},
            "utf-8",
        ),
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_only_the_rows_of_excluded_people_go(client, tmp_path, lines, dropped, encoding, zipped):
    table, content = tmp_path / "table", "".join(lines).encode(encoding)
    table.write_bytes(gzip.compress(content) if zipped else content)

    left_out = client.filter_table(table, table, subject="who")

    written = gzip.decompress(table.read_bytes()) if zipped else table.read_bytes()
    assert written == "".join(t for n, t in enumerate(lines) if n not in dropped).encode(encoding)
    assert left_out.rows == len(dropped)


@pytest.mark.parametrize("save", ["to_csv", "to_parquet", "to_json"])
def test_a_row_goes_if_any_of_its_subject_columns_names_someone_excluded(client, tmp_path, save):
    rows = pd.DataFrame({"from": ["7.0", "8", "8", "7"], "to": ["8", "Zoë", "9", "Zoë"]})
    options = {"orient": "records", "lines": True} if save == "to_json" else {"index": False}
    getattr(rows, save)(tmp_path / "in", **options)

    left_out = client.filter_table(tmp_path / "in", tmp_path / "out", subject=["from", "to"])

    assert (left_out.people, left_out.rows) == (2, 3)
    assert list(open_table(tmp_path / "out", ["to", "from"]).subjects()) == [("9", "8")]


def test_a_data_frame_takes_a_list_of_subject_columns(client):
    rows = pd.DataFrame({"x": range(8), "y": [0, 1] * 4, "a": [*"abcdefgh"], "b": [*"bcdefgha"]})
    dataset = client.add_dataset(rows, label="y", subject=["b", "a"])
    subjects = {c.name: c.subject_position for c in dataset.columns if c.role == "subject"}
    assert (dataset.population, subjects) == ("b", {"b": 0, "a": 1})


@pytest.mark.smoke
def test_parquet_keeps_its_types(client, tmp_path):
    pq.write_table(pa.table({"who": [7.0, None, 8.0], "x": [1, 2, 3]}), tmp_path / "in")
    client.filter_table(tmp_path / "in", tmp_path / "out", subject="who")
    assert pq.read_table(tmp_path / "out").to_pydict() == {"who": [None, 8.0], "x": [2, 3]}


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"whom,x\n7,1\n", "Did you mean 'whom'"),
        (b"x,who\na,b,7\n", "Line 2 .* has 3 cells"),
        (b'x,who\n"a,8\nb,7\n', "cannot be read"),
        (b"who\n8.22E+06\n", "rounded"),
        (b'[{"who": 7}]', "not a JSON object"),
        (b'{"whom": 7}', "has the key"),
        (None, "not CSV"),
    ],
)
def test_a_table_in_doubt_is_refused_and_nothing_is_written(client, tmp_path, content, cause):
    (tmp_path / "in").write_bytes(content or workbook(Sheet=[["who"], [7]]))
    with pytest.raises(UnlearndError, match=cause):
        client.filter_table(tmp_path / "in", tmp_path / "out", subject="who")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_ticket_by_command_line(project, tmp_path):
    def run(*arguments):
        return unlearnd(*arguments, environment=project.environment(), cwd=tmp_path)

    client = project.client
    dataset = client.add_dataset(samples.save(tmp_path, people.blobs()))
    client.add_model(None, dataset, architecture=samples.MLP, training=people.RECIPE)
    first = next(client.jobs())
    (tmp_path / "key.pem").write_text(client.public_key())
    (tmp_path / "list").write_text("p1, q1, typo")
    (tmp_path / "visits.csv").write_text("subject,x\np1,1\np2,2\n")

    preview = run("request", "add", "--subjects-file", "list", "--preview")
    sent = run("request", "add", "--subjects-file", "list", "--policy", "exact", "--wait", "--json")
    request = json.loads(sent.stdout)
    (tmp_path / "signed.json").write_text(run("certificate", request["id"]).stdout)
    verified = run("verify", "signed.json", "--key", "key.pem")

    assert "p1: 4 rows in" in preview.stdout
    assert (request["status"], request["not_found"], "typo" in sent.stderr) == (
        "done",
        ["typo"],
        True,
    )
    assert (verified.returncode, "Guarantee: exact" in verified.stdout) == (0, True)
    assert "superseded by version 2" in run("job", first.id, "-o", "old.pt").stderr
    assert (
        "1 rows of 1" in run("exclude", "visits.csv", "--subject", "subject", "-o", "c.csv").stdout
    )
    stuck = run("request", "add", "nobody", "--received-at", "2020-01-01")
    assert (stuck.returncode, "Next: Check their ids" in stuck.stdout) == (4, True)
    assert run("request", "list", "--overdue").stdout.count("OVERDUE since 2020-01-31") == 1
