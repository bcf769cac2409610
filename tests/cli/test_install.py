"""The package as a user installs it, outside the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.server import clean_environment

ROOT = Path(__file__).parents[2]


def test_the_demo_runs_from_the_built_wheel(tmp_path):
    environment = clean_environment(database_url="a real one, not meant for the demo")

    def run(*command):
        ended = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # Borrows the dependencies. Path files do not nest, so the editable checkout stays out.
    (packages,) = (tmp_path / "venv/lib").glob("*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    assert str(tmp_path) in run(python, "-c", "import unlearnd_migrations as m; print(m.__file__)")
    lines = run(tmp_path / "venv/bin/unlearnd", "demo").splitlines()
    assert "Verdict: passed" in lines
    (row,) = [line for line in lines if "forget (held out)" in line]
    before, after, retrained = map(float, row.split()[-3:])
    assert (before > 0.9, after <= 0.01, retrained) == (True, True, 0)
    assert (tmp_path / "unlearnd-demo/after.safetensors").stat().st_size > 0
