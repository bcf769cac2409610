"""The client's calls that compare methods."""

from collections.abc import Iterable, Mapping
from typing import Literal

from unlearnd.client.base import BaseClient, id_of, named, rule_body
from unlearnd.client.transport import JsonObject
from unlearnd.contracts.experiment_report import CsvTable, ExperimentReport
from unlearnd.contracts.resources import Job, Model


class ExperimentCalls(BaseClient):
    """The client's methods for experiments, which compare unlearning methods."""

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
        body = rule_body(model, forget, ignore_unmatched, include_twins) | {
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
        path = f"/jobs/{id_of(job)}/report.csv"
        with self._http.request("GET", path, params={"table": table}) as response:
            return response.read().decode()
