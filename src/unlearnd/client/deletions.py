"""The client's calls that ask for deletions and their evidence."""

import os
from collections.abc import Iterator
from pathlib import Path

from unlearnd.client.base import BaseClient, FileSource, id_of, named, rule_body
from unlearnd.client.transport import JsonObject
from unlearnd.contracts.base import Policy
from unlearnd.contracts.report import Report
from unlearnd.contracts.resources import AlgorithmInfo, Baseline, Job, Model, Preview


class DeletionCalls(BaseClient):
    """The client's methods for deletion requests, audits, baselines and their reports."""

    def unlearn(
        self,
        model: Model | str,
        forget: JsonObject,
        *,
        algorithm: str | JsonObject | None = None,
        policy: Policy | None = None,
        seed: int | None = None,
        reference: str | None = None,
        promote: bool = True,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
        attention_maps: bool = False,
        max_utility_loss: float | None = None,
        batch: bool | None = None,
    ) -> Job:
        """Sends a deletion request, such as `forget={"classes": [6]}`. Follow it with `wait`.

        `batch` says whether it may share a run with other queued requests. By default it may,
        unless it names a `seed` or an `algorithm` other than plain `auto`.
        """
        body = rule_body(model, forget, ignore_unmatched, include_twins) | {
            "algorithm": named(algorithm),
            "policy": policy,
            "seed": seed,
            "max_utility_loss": max_utility_loss,
            "batch": batch,
            "reference": reference,
            "promote": promote,
            "attention_maps": attention_maps,
        }
        return self._http.send(Job, "POST", "/unlearn", body)

    def audit(
        self,
        model: Model | str,
        forget: JsonObject,
        checkpoint: FileSource,
        *,
        policy: Policy | None = None,
        reference: str | None = None,
        promote: bool = False,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
        attention_maps: bool = False,
    ) -> Job:
        """Sends a checkpoint that was unlearned elsewhere for a verdict. Follow it with `wait`."""
        body = rule_body(model, forget, ignore_unmatched, include_twins) | {
            "checkpoint": self._uploaded(checkpoint).id,
            "policy": policy,
            "reference": reference,
            "promote": promote,
            "attention_maps": attention_maps,
        }
        return self._http.send(Job, "POST", "/audits", body)

    def preview(
        self,
        model: Model | str,
        forget: JsonObject,
        *,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
        policy: Policy | None = None,
    ) -> Preview:
        """Counts the rows that a forget rule selects, and changes nothing.

        Rows count as already forgotten only if their earlier removal meets `policy`.
        """
        body = rule_body(model, forget, ignore_unmatched, include_twins) | {"policy": policy}
        return self._http.send(Preview, "POST", "/unlearn/preview", body)

    def add_baselines(
        self,
        model: Model | str,
        forget: JsonObject | None = None,
        *,
        count: int | None = None,
        checkpoint: FileSource | None = None,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
    ) -> Job:
        """Trains `count` baselines without the rule's rows, or registers `checkpoint` as one.

        Without a rule, the `count` models are a reference pool that serves every later request.
        """
        body = rule_body(model, forget, ignore_unmatched, include_twins) | {
            "count": count,
            "checkpoint": checkpoint and self._uploaded(checkpoint).id,
        }
        return self._http.send(Job, "POST", "/baselines", body)

    def report(self, job: Job | str) -> Report:
        """Fetches the report of a finished deletion or audit."""
        return self._http.call(Report, "GET", f"/jobs/{id_of(job)}/report")

    def save_report(
        self, job: Job | str, path: str | os.PathLike[str], *, anonymous: bool = False
    ) -> Path:
        """Saves the report of a deletion, audit, experiment or purge as one HTML page.

        `anonymous` leaves out the reference, all names, and the plots of single rows.
        """
        url = f"/jobs/{id_of(job)}/report.html"
        with self._http.request("GET", url, params={"anonymous": anonymous}) as response:
            page = response.read()
        Path(path).write_bytes(page)
        return Path(path)

    def baselines(self, model: Model | str) -> Iterator[Baseline]:
        """Lists a model's baselines, including the models of its reference pool."""
        return self._http.pages(Baseline, f"/models/{id_of(model)}/baselines")

    def algorithms(self) -> Iterator[AlgorithmInfo]:
        """Lists the unlearning methods, each with the JSON Schema of its parameters."""
        return self._http.pages(AlgorithmInfo, "/algorithms")
