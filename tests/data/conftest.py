import pytest

from tests.support import samples
from unlearnd.data.prepare import prepare_dataset


@pytest.fixture
def prepare(tmp_path):
    def run(arrays, **options):
        return prepare_dataset(samples.save(tmp_path, arrays), tmp_path / "prepared", **options)

    return run
