"""The code blocks that no test of the manual runs, each by a text in it, with the reason."""

NOT_RUN = {
    "make demo": "It installs the package. The tests of the wheel run the demo.",
    "make gpu-check": "It installs the package, and needs a GPU.",
    "pip install": "It installs packages.",
    "docker compose": "It needs Docker. tests/production/test_compose.py runs the parts.",
    "@db/unlearnd": "It needs PostgreSQL, Redis, S3 and two GPUs.",
    "pg_dump --format": "It needs PostgreSQL. tests/production/test_backup.py takes these steps.",
    "pg_restore": "It needs PostgreSQL. tests/production/test_backup.py takes these steps.",
    "python -m benchmarks.": "A benchmark takes minutes to hours, and most need real datasets.",
    "python examples/patients.py": "It needs a real dataset.",
    "python examples/phone_number.py": "It needs a real dataset, and two pretrained models.",
    "python examples/movielens.py": "It needs a real dataset. tests/cli runs it on made-up rows.",
    "pytest tests/production": "It is a test itself, in its long form.",
}


def reason_not_to_run(block):
    return next((reason for text, reason in NOT_RUN.items() if text in block.code), None)
