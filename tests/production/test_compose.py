"""docker-compose.yml without a Docker engine: its own commands and settings, as plain processes."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.support import backing, samples
from tests.support.cluster import Api, Worker
from tests.support.launcher import unlearnd
from tests.support.server import API_KEY, clean_environment, until
from unlearnd.settings import Settings

ROOT = Path(__file__).parents[2]
SECRETS = {"POSTGRES_PASSWORD": "0a1b2c", "REDIS_PASSWORD": "3d4e5f", "UNLEARND_API_KEY": API_KEY}


@pytest.fixture(scope="module")
def compose_config(skip_if_missing, tmp_path_factory):
    with skip_if_missing():
        compose = backing.program("docker-compose")

    def config(variables, options=("--profile", "gpu"), files=None):
        folder = tmp_path_factory.mktemp("c")  # so that a developer's own .env is not read
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        place = ["-f", ROOT / "docker-compose.yml", "--project-directory", folder]
        return subprocess.run(
            [compose, *place, *options, "config", "--format", "json"],
            env={"PATH": os.environ["PATH"], **variables},
            capture_output=True,
            text=True,
        )

    return config


@pytest.fixture(scope="module")
def services(compose_config):
    resolved = compose_config(SECRETS)
    assert resolved.returncode == 0, resolved.stderr
    return json.loads(resolved.stdout.replace("$$", "$"))["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(compose_config, secret):
    refused = compose_config(SECRETS | {secret: ""})
    assert refused.returncode != 0
    assert secret in refused.stderr


def test_unlearnd_env_gives_every_setting_that_the_manual_puts_there(compose_config):
    own = {"database_url", "broker_url", "store_url", "api_key"}
    settings = {f"UNLEARND_{name.upper()}": "given" for name in Settings.model_fields.keys() - own}
    file = "".join(f"{name}={value}\n" for name, value in settings.items())
    found = json.loads(compose_config(SECRETS, files={"unlearnd.env": file}).stdout)["services"]
    for name in ("api", "worker", "gpu-worker"):
        assert found[name]["environment"].items() >= settings.items()


@pytest.mark.parametrize("page", ["upgrade.md", "gpu.md"])
def test_the_manual_rebuilds_and_starts_the_gpu_s_worker(compose_config, page):
    text = (ROOT / "docs/how-to" / page).read_text()
    (options,) = re.findall(r"^docker compose (.*)up --build", text, flags=re.M)
    assert "gpu-worker" in json.loads(compose_config(SECRETS, options.split()).stdout)["services"]


def test_each_image_is_a_stage_that_leaves_root(services):
    _, *split = re.split(r"^FROM \S+ AS (\w+)$", (ROOT / "Dockerfile").read_text(), flags=re.M)
    stages = dict(zip(split[::2], split[1::2], strict=True))
    for name in ("api", "migrate", "worker", "gpu-worker"):
        assert "\nUSER 10001\n" in stages[services[name]["build"]["target"]]
    assert services["gpu-worker"]["profiles"] == ["gpu"]
    assert [name for name in services if "healthcheck" not in services[name]] == ["migrate"]
    assert [name for name in services if "ports" in services[name]] == ["api"]


def test_the_files_commands_run_a_deletion(services, postgres, skip_if_missing, tmp_path):
    class ComposedRedis(backing.Redis):
        def command(self):
            return [*super().command(), *services["redis"]["command"][1:]]

    def settings_of(name):
        given = json.dumps(services[name]["environment"])
        for theirs, ours in {
            "@postgres:5432/": f"@127.0.0.1:{postgres.port}/",
            "@redis:6379/": f"@127.0.0.1:{redis.port}/",
            services["api"]["volumes"][0]["target"]: str(tmp_path / "store"),
        }.items():
            given = given.replace(theirs, ours)
        # So slow a poll leaves the worker no way to hear of a job but Redis, with its password.
        return clean_environment(data_dir=tmp_path / name, poll_seconds=3600) | json.loads(given)

    def is_healthy(name):
        form, *words = services[name]["healthcheck"]["test"]
        words = [word.replace("http://127.0.0.1:8000", api.url) for word in words]
        command = ["sh", "-c", *words] if form == "CMD-SHELL" else [sys.executable, *words[1:]]
        return subprocess.run(command, env=settings_of(name), capture_output=True).returncode == 0

    database = services["postgres"]["environment"]
    postgres.execute(f"CREATE ROLE {database['POSTGRES_USER']} LOGIN")
    postgres.execute(f"CREATE DATABASE {database['POSTGRES_DB']} OWNER {database['POSTGRES_USER']}")
    with skip_if_missing(), ComposedRedis() as redis, ExitStack() as running:
        migrated = unlearnd(*services["migrate"]["command"], environment=settings_of("migrate"))
        assert migrated.returncode == 0, migrated.stderr
        on_loopback = [word.replace("0.0.0.0", "127.0.0.1") for word in services["api"]["command"]]
        api = Api(tmp_path / "api", settings_of("api"), on_loopback)
        worker = Worker(tmp_path / "worker", services["worker"]["command"], settings_of("worker"))
        assert [is_healthy("api"), is_healthy("worker")] == [False, False]
        running.callback(api.launch(fork=False).stop)  # a fork would have torch loaded
        running.callback(worker.launch().stop)
        api.ready()
        until(lambda: is_healthy("api") and is_healthy("worker"))

        client = api.client
        dataset = client.add_dataset(samples.save(tmp_path, samples.blobs()))
        model = client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)
        job = client.wait(client.unlearn(model, {"classes": [1]}, algorithm="retrain"), timeout=60)

        assert job.verdict == "passed"
        assert client.download(job, tmp_path / "model.safetensors").stat().st_size
        loaded = [mapped.path for mapped in psutil.Process(api.process.pid).memory_maps()]
        assert not any("libtorch" in path for path in loaded)
