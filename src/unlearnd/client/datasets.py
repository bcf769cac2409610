"""The client's calls on datasets."""

from collections.abc import Iterator, Sequence

from unlearnd.client.base import BaseClient, FileSource, id_of
from unlearnd.contracts.datasets import Dataset


class DatasetCalls(BaseClient):
    def add_dataset(
        self,
        file: FileSource,
        *,
        name: str | None = None,
        test_file: FileSource | None = None,
        classes: Sequence[str] | None = None,
        holdout: bool = False,
    ) -> Dataset:
        """Uploads the data and waits until it is ready. Raises `Rejected` if it cannot be."""
        uploaded = self._uploaded(file)
        body = {
            "name": name or uploaded.name,
            "file": uploaded.id,
            "test_file": test_file and self._uploaded(test_file).id,
            "classes": classes,
            "holdout": "auto" if holdout else None,
        }
        dataset = self._http.send(Dataset, "POST", "/datasets", body)
        self._await_preparation(dataset)
        return self.dataset(dataset.id)

    def dataset(self, dataset: Dataset | str) -> Dataset:
        return self._http.call(Dataset, "GET", f"/datasets/{id_of(dataset)}")

    def datasets(self) -> Iterator[Dataset]:
        return self._http.pages(Dataset, "/datasets")
