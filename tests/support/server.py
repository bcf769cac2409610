"""A real `unlearnd serve`, in a process of its own."""

import os
import subprocess
import sys
import time

import httpx

from unlearnd.client import Client

API_KEY = "a-key-for-tests-only-0123456789"


def clean_environment(**settings):
    kept = {k: v for k, v in os.environ.items() if not k.startswith("UNLEARND_")}
    return kept | {f"UNLEARND_{k.upper()}": str(v) for k, v in settings.items() if v is not None}


def until(condition, seconds=90):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, data_dir, **settings):
        self.data_dir = data_dir
        self.log = data_dir.with_name(f"{data_dir.name}.log")
        self._environment = clean_environment(**{"api_key": API_KEY, **settings})
        self._port = "0"

    def start(self):
        """A second start takes the same port."""
        command = ["serve", "--port", self._port, "--data-dir", str(self.data_dir)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "unlearnd", *command],
                env=self._environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        greeting = self.process.stdout.readline()
        assert greeting, self.log.read_text()
        self.url = greeting.split()[-1]
        self._port = self.url.rpartition(":")[2]
        self.client = Client(self.url, API_KEY)
        self.http = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=90
        )
        return self

    def stop(self, *, kill=False):
        self.client.close()
        self.http.close()
        (self.process.kill if kill else self.process.terminate)()
        self.process.wait(timeout=60)
        self.process.stdout.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
