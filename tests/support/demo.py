"""`unlearnd demo --keep`, up to the point where it says how to sign in."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.server import clean_environment


@contextmanager
def kept_demo(folder):
    with subprocess.Popen(
        [sys.executable, "-m", "unlearnd", "demo", "--keep", "--output", str(folder)],
        env=clean_environment(),
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url, key = (
                next(line for line in process.stdout if line.startswith(start)).split()[-1]
                for start in ("The dashboard is at", "Sign in with the key")
            )
            yield SimpleNamespace(url=url, key=key, process=process)
        finally:
            process.terminate()
            process.communicate()
