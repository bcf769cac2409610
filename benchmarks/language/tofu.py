"""TOFU's forget quality and utility for every method, with what each leaves after the attacks.

python -m benchmarks.language.tofu TOFU_FOLDER CACHE_FOLDER [NAME ...]

The cache keeps the fine-tuned models and each name's figures. Named ones are measured again.
Seconds are those of one core.
"""

import argparse
import copy
import json
import time
from pathlib import Path

import torch

from benchmarks.language.tofu_case import TofuCase
from benchmarks.language.tofu_models import SEEDS, prepare
from unlearnd.contracts.methods import ALGORITHMS, ROWS_BUDGET, Auto
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.language.attacker import LanguageAttacker
from unlearnd.engine.auto.utility_loss import utility_loss
from unlearnd.engine.experiment.tofu import TofuMeasures
from unlearnd.engine.methods import apply_method
from unlearnd.engine.run import NoProgress, UnlearningRun

METHODS = [
    name for name, kind in ALGORITHMS.items() if kind.suits("generation") and name != "retrain"
]
QUESTIONS = 100
"""The retained rows on which utility is measured."""
ATTACKS = {
    "attack_confidence": "As it is",
    "attack_finetune_retained": "Trained on retained rows",
    "attack_finetune": "Trained on the other half",
    "attack_rounded": "4 bits",
}


class Stopwatch(NoProgress):
    """Adds up the processor time of a deletion's stages, without those of its verdict."""

    def __init__(self) -> None:
        self.seconds, self._began = 0.0, None

    def begin(self, stage: str) -> None:
        if self._began is not None:
            self.seconds += time.process_time() - self._began
        self._began = None if stage == "evaluating" else time.process_time()


class Study:
    """Makes each model, and measures it against the first retraining."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._case = folder, TofuCase(folder)
        case = self._case
        baselines = [case.model("retrained-1")]
        self._tofu = TofuMeasures(case.dataset, case.partition, baselines, QUESTIONS)
        self._auditor = self._auditor_for("weights")
        self._held_out = ~case.dataset.train
        self._attacker = LanguageAttacker(self._auditor.suite(held_out=self._held_out).context)

    def _auditor_for(self, policy: str) -> Auditor:
        case = self._case
        return Auditor(case.dataset, case.partition, case.factory, case.original, policy=policy)

    def _made(self, name: str):
        case = self._case
        if name in SEEDS:
            model = copy.deepcopy(case.original) if name == "original" else case.model(name)
            return model, json.loads((self._folder / f"{name}.json").read_text())
        if name == "auto":
            clock = Stopwatch()
            auditor = self._auditor_for("outputs")
            run = UnlearningRun(auditor, retrain_seconds=case.seconds, stages=clock)
            # The default budget, without the retraining that may follow.
            result, outcome, _ = run.unlearn(Auto(fallback="none", budget=ROWS_BUDGET))
            return result.model, {
                "seconds": clock.seconds,
                "algorithm": outcome.algorithm,
                "runs": len(outcome.candidates),
                "utility_loss": utility_loss(auditor.context, result),
                "own_verdict": f"{outcome.verdict}: {outcome.reason}",
            }
        began = time.process_time()
        model, resolved = apply_method(case.original, case.inputs, ALGORITHMS[name]())
        return model, {"seconds": time.process_time() - began, "algorithm": resolved.model_dump()}

    def attacked(self, model) -> dict[str, float]:
        """Gives the membership AUC after each attack, even where the audit finds too few people."""
        signals = self._attacker.signals(self._auditor.predictions_of(model))
        return {name: 0.5 + signals[name].size for name in ATTACKS if name in signals}

    def figures(self, name: str) -> dict:
        """Audits a model as an upload, so that a retraining gets no credit for being one."""
        model, made = self._made(name)
        auditor = self._auditor
        findings = auditor.findings(auditor.predictions_of(model), held_out=self._held_out)
        judged = {"findings": findings.model_dump(mode="json"), "attacks": self.attacked(model)}
        return made | self._tofu(model) | judged


def print_tables(results: dict[str, dict]) -> None:
    def line(*cells) -> None:
        print("|", " | ".join(cells), "|")

    line("Model", "Forget quality", "Model utility", "Truth ratio", "ROUGE-L, forget", "Seconds")
    for name, found in results.items():
        measures = (f"{found[key]:.2f}" for key in ("model_utility", "truth_ratio", "forget_rouge"))
        line(f"`{name}`", f"{found['forget_quality']:.1g}", *measures, f"{found['seconds']:.0f}")
    print()
    line("Model", "Retained recall", "Extraction", *ATTACKS.values(), "`outputs`", "`weights`")
    for name, found in results.items():
        findings = found["findings"]
        values = {check["name"]: check["value"] for check in findings["checks"]} | found["attacks"]
        shown = [values.get(key) for key in ("utility_recall", "forget_extraction", *ATTACKS)]
        cells = ("" if value is None else f"{value:.2f}" for value in shown)
        line(f"`{name}`", *cells, *(findings["by_policy"][key] for key in ("outputs", "weights")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tofu", type=Path, help="the folder with full.json and the other files")
    parser.add_argument("cache", type=Path)
    parser.add_argument("names", nargs="*", help="by default, all that have no figures yet")
    given = parser.parse_args()
    torch.set_num_threads(1)
    prepare(given.tofu, given.cache)
    files = {name: given.cache / f"{name}.figures.json" for name in (*SEEDS, *METHODS)}
    if names := given.names or [name for name, file in files.items() if not file.exists()]:
        study = Study(given.cache)
    for name in names:
        files[name].write_text(json.dumps(study.figures(name)))
        print(f"Measured {name}, after {time.process_time():.0f} s.", flush=True)
    print_tables({name: json.loads(f.read_text()) for name, f in files.items() if f.exists()})


if __name__ == "__main__":
    main()
