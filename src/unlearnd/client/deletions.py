"""The client's calls that take a forget rule, and the reports of their jobs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from unlearnd.client.base import BaseClient, FileSource, id_of, named
from unlearnd.client.transport import JsonObject
from unlearnd.contracts.base import Policy
from unlearnd.contracts.experiment_report import CsvTable, ExperimentReport
from unlearnd.contracts.report import Report
from unlearnd.contracts.resources import AlgorithmInfo, Baseline, Job, Model, Preview


class DeletionCalls(BaseClient):
    """The client's methods for deletion requests, audits, baselines and experiments."""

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
        sample_completions: bool = False,
        max_utility_loss: float | None = None,
        batch: bool | None = None,
    ) -> Job:
        """Sends a deletion request, such as `forget={"classes": [6]}`. Follow it with `wait`.

        `batch` says whether it may share a run with other queued requests. By default it may,
        unless it names a `seed` or an `algorithm` other than plain `auto`.
        """
        body = _rule_body(model, forget, ignore_unmatched, include_twins) | {
            "algorithm": named(algorithm),
            "policy": policy,
            "seed": seed,
            "max_utility_loss": max_utility_loss,
            "batch": batch,
            "reference": reference,
            "promote": promote,
            "attention_maps": attention_maps,
            "sample_completions": sample_completions,
        }
        return self._http.send(Job, "POST", "/unlearn", body)

    def retry(
        self, job: Job | str, *, policy: Policy | None = None, max_utility_loss: float | None = None
    ) -> Job:
        """Sends a deletion that has ended again, for the same rows and with `auto`."""
        body = {"policy": policy, "max_utility_loss": max_utility_loss}
        return self._http.send(Job, "POST", f"/jobs/{id_of(job)}/retry", body)

    def audit(
        self,
        model: Model | str,
        forget: JsonObject,
        checkpoint: FileSource,
        *,
        policy: Policy | None = None,
        reference: str | None = None,
        promote: bool = False,
        attest: datetime | str | None = None,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
        attention_maps: bool = False,
        sample_completions: bool = False,
    ) -> Job:
        """Sends a checkpoint that was unlearned elsewhere for a verdict. Follow it with `wait`.

        `attest` states that it was trained without everyone who was excluded by that time.
        """
        body = _rule_body(model, forget, ignore_unmatched, include_twins) | {
            "checkpoint": self._uploaded(checkpoint).id,
            "policy": policy,
            "reference": reference,
            "promote": promote,
            "attest": attest.isoformat() if isinstance(attest, datetime) else attest,
            "attention_maps": attention_maps,
            "sample_completions": sample_completions,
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
        mentions: str | None = None,
    ) -> Preview:
        """Counts the rows that a forget rule selects, and changes nothing.

        Rows count as already forgotten only if their earlier removal meets `policy`. `mentions` is
        a text, such as a name, to count in the rows that would stay.
        """
        body = _rule_body(model, forget, ignore_unmatched, include_twins) | {"policy": policy}
        return self._http.send(Preview, "POST", "/unlearn/preview", body | {"mentions": mentions})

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
        body = _rule_body(model, forget, ignore_unmatched, include_twins) | {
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
        page = self._http.read("GET", f"/jobs/{id_of(job)}/report.html", anonymous=anonymous)
        Path(path).write_bytes(page)
        return Path(path)

    def baselines(self, model: Model | str) -> Iterator[Baseline]:
        """Lists a model's baselines, including the models of its reference pool."""
        return self._http.pages(Baseline, f"/models/{id_of(model)}/baselines")

    def algorithms(self) -> Iterator[AlgorithmInfo]:
        """Lists the unlearning methods, each with the JSON Schema of its parameters."""
        return self._http.pages(AlgorithmInfo, "/algorithms")

    def compare(
        self,
        model: Model | str,
        forget: JsonObject,
        methods: Iterable[str | JsonObject] | Mapping[str, JsonObject],
        *,
        version: int | None = None,
        repeats: int | None = None,
        baselines: int | None = None,
        retrained: int | None = None,
        epoch_fraction: float | None = None,
        seed: int | None = None,
        policy: Literal["outputs", "weights"] | None = None,
        stacked: bool = True,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
        attacked: int | None = None,
        short_retraining: bool | None = None,
    ) -> Job:
        """Starts an experiment. Follow it with `wait`, then read `experiment_report`.

        `methods` maps names to grids, as in `{"finetune": {"lr": [0.01, 0.1]}, "auto": {}}`, or
        lists them as the API does.
        """
        if isinstance(methods, Mapping):
            methods = [{"name": name, "grid": grid} for name, grid in methods.items()]
        body = _rule_body(model, forget, ignore_unmatched, include_twins) | {
            "methods": list(map(named, [methods] if isinstance(methods, str) else methods)),
            "version": version,
            "repeats": repeats,
            "baselines": baselines,
            "retrained": retrained,
            "epoch_fraction": epoch_fraction,
            "seed": seed,
            "policy": policy,
            "stacked": stacked,
            "attacked": attacked,
            "short_retraining": short_retraining,
        }
        return self._http.send(Job, "POST", "/experiments", body)

    def experiment_report(self, job: Job | str) -> ExperimentReport:
        """Fetches the report of a finished experiment."""
        return self._http.call(ExperimentReport, "GET", f"/jobs/{id_of(job)}/report")

    def experiment_csv(self, job: Job | str, table: CsvTable = "results") -> str:
        """Fetches one table of an experiment's report as CSV.

        `results` has a line for each setting, `runs` for each run, and `epochs` for each epoch.
        """
        return self._http.read("GET", f"/jobs/{id_of(job)}/report.csv", table=table).decode()


def _rule_body(
    model: Model | str, forget: JsonObject | None, ignore_unmatched: bool, include_twins: bool
) -> dict[str, Any]:
    """Builds the fields that all requests with a forget rule share."""
    return {
        "model": id_of(model),
        "forget": forget,
        "ignore_unmatched": ignore_unmatched,
        "include_twins": include_twins,
    }
