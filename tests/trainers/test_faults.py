"""A command that goes wrong gives a clear error, and leaves neither a process nor a folder."""

import json
import threading

import pytest

from tests.support import people, samples, trainers
from tests.support.server import Server, until
from unlearnd.client import Rejected
from unlearnd.contracts.errors import InvalidInput
from unlearnd.settings import load_settings
from unlearnd.store.queue import jobs

FAULTS = {
    "raise SystemExit(3)": "ended with exit code 3",
    "os.kill(os.getpid(), 9)": "was killed",
    "pass": "wrote no model",
    "output.rmdir()": "wrote no model",
    '(output / "weights.h5").write_text("x")': "neither model.safetensors nor model.pt",
    '(output / "model.pt").write_text("x")': "neither safetensors nor a torch file",
    "save({key: values[:3] for key, values in trained().items()})": "is [3, 8], not [4, 8]",
    "save({key: values * np.nan for key, values in trained().items()})": "NaN",
    'honestly(); (output / "metrics.json").write_text("[1]")': "no JSON object",
    '(output / "model.safetensors").symlink_to(script)': "outside the job's folder",
    'honestly(); (output / "more").symlink_to(script.parent)': "outside the job's folder",
    'honestly(); os.link(script, output / "notes")': "outside the job's folder",
    "output.rmdir(); output.symlink_to(script.parent)": "made `output/` a link",
    'os.mkfifo(output / "model.pt"); os.mkfifo(folder / "progress")': "no plain file",
}
# It starts a process that leaves its group and its parent, as a daemon does.
HANGING = """
import signal, time
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    script.with_name("daemon").write_text(str(os.getpid()))
    signal.signal(signal.SIGTERM, signal.SIG_IGN if arguments.get("stubborn") else signal.SIG_DFL)
else:
    script.with_name("command").write_text(str(os.getpid()))
    print("working on p1")
    (folder / "progress").write_text("0.25")
time.sleep(600)
"""


def processes(folder):
    files = [folder / "command", folder / "daemon"]
    until(lambda: all(file.exists() and file.read_text() for file in files))
    return [int(file.read_text()) for file in files]


def test_each_fault_is_named_and_the_head_stays(lab):
    model = lab.model()
    before = lab.head(model)
    for code, words in FAULTS.items():
        lab.behave(code)
        job = lab.forget(model, "p1")
        assert job["status"] == "failed", code
        assert words in job["error"], code
        assert "trainer 'linear'" in job["error"]
        assert lab.scratch() == []
    assert lab.head(model) == before
    lab.http.patch(f"/models/{model}", json={"training": {"trainer": "missing"}})
    job = lab.forget(model, "p1")
    assert "program was not found" in job["error"]
    assert "no-such-program" in job["log"]


def test_a_command_that_hangs_meets_the_time_limit(new_lab):
    lab = new_lab()
    dataset = lab.add_dataset(people.blobs())
    lab.model(dataset)  # the first job of a process is slow
    lab = new_lab(max_job_seconds=2.5)
    lab.training["arguments"]["stubborn"] = True
    lab.behave(HANGING)

    model = lab.try_model(dataset)

    assert "UNLEARND_MAX_JOB_SECONDS" in model["error"]
    assert not any(map(trainers.is_alive, processes(lab.folder)))
    assert lab.scratch() == []


def test_a_command_meets_the_memory_limit(new_lab):
    lab = new_lab(max_job_memory_bytes=100 * 2**20)
    lab.behave("import time; held = np.ones(2**25); time.sleep(60)")

    assert "MAX_JOB_MEMORY_BYTES" in lab.try_model(lab.add_dataset(people.blobs()))["error"]


def test_progress_and_the_log_show_until_it_is_cancelled(lab):
    model = lab.model()
    lab.behave(HANGING)
    url = lab.send("/unlearn", model=model, forget={"subjects": ["p1"]})
    worker = threading.Thread(target=lab.supervisor.run_next, args=("compute",))
    worker.start()

    until(lambda: lab.get(url)["progress"]["fraction"] == 0.25 and lab.get(url)["log"])
    running = processes(lab.folder)
    lab.post(f"{url}/cancel")
    worker.join(60)

    assert lab.get(url)["log"] == "working on p1\n"
    assert not any(map(trainers.is_alive, running))
    assert lab.scratch() == []


def test_a_purge_erases_the_logs_and_the_folder_that_a_crash_left(lab):
    lab.behave(
        'print("seen \\x1b[1m", *np.load(folder / "train.npz")["subject_train"]); honestly()'
    )
    model = lab.model()
    first = lab.get(f"/models/{model}")["job"]
    assert lab.get(f"/jobs/{first}")["log"].startswith("seen  p0 p0")
    left = lab.store.artifacts.scratch(jobs.Claim(first, 1, "model").scratch_prefix)
    (left.__enter__() / "train.npz").write_text("p17")

    assert lab.ask("p17", purge=True)["status"] == "done"

    assert lab.get(f"/jobs/{first}")["log"] is None
    assert lab.scratch() == []
    assert b" p17 " not in (lab.settings.data_dir / "unlearnd.sqlite3").read_bytes()


def test_the_workers_death_ends_the_command_and_destroys_its_folder(tmp_path):
    file = trainers.write_trainers(tmp_path / "trainers.toml", linear=trainers.LINEAR)
    script = tmp_path / "script.py"
    training = {"trainer": "linear", "arguments": {"script": str(script)}}
    design = {"architecture": trainers.linear(8, 4), "training": training}
    with Server(tmp_path / "service", trainers=file) as server:
        assert [(each.name, each.workers) for each in server.client.trainers()] == [("linear", 1)]
        dataset = server.client.add_dataset(samples.save(tmp_path, people.blobs()))
        script.write_text("1 / 0")
        with pytest.raises(Rejected, match="ZeroDivisionError"):
            server.client.add_model(None, dataset, **design)
        script.write_text(HANGING)
        server.http.post("/models", json={"name": "m", "dataset": dataset.id, **design})
        running = processes(tmp_path)

        server.process.kill()

        until(lambda: not any(map(trainers.is_alive, running)))
        until(lambda: not list(tmp_path.glob("service/store/scratch/job_*")))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            '[a]\ncommand = "python train.py --token hunter2"',
            "a.command: Input should be a valid list",
        ),
        ('[a]\ncommand = ["x"]\nproject = ["b"]', "a.project"),
        ("[a]\ncommand = []", "at least 1"),
        (json.dumps({"a": 1}), "line 1"),
        (None, "No such file"),
    ],
)
def test_a_faulty_file_stops_the_start(tmp_path, content, words):
    if content:
        (tmp_path / "trainers.toml").write_text(content)
    with pytest.raises(InvalidInput, match="UNLEARND_TRAINERS") as refusal:
        load_settings(trainers=tmp_path / "trainers.toml")
    assert words in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
