"""The report of a deletion. It outlives the data, so it holds no names, raw ids or pictures."""

from typing import Any, Literal, Self

from unlearnd.contracts.base import Metric, Policy, Reply, TaskName
from unlearnd.contracts.checks import CHECKS, CheckSpec
from unlearnd.contracts.plots import Plots
from unlearnd.contracts.strategies import StrategyUse
from unlearnd.contracts.trainers import TrainerUsed

Verdict = Literal["passed", "failed", "inconclusive", "nothing_to_forget"]
AUDIT_VERSION = 3
CandidateOutcome = Literal["accepted", "narrow", "failed", "diverged"]


class ForgetSummary(Reply):
    """Counts of the rows that a request selects."""

    rows: int
    """Training rows that this request selects and that were not yet forgotten."""
    carried_rows: int
    """Further rows, carried over from earlier requests that failed."""
    cumulative_rows: int
    """Training rows of this and all earlier requests."""
    held_out_only: int
    """Named ids, subjects or classes that only held-out rows hold."""
    already_forgotten: int
    """Training rows that this request selects and that an earlier one removed."""
    not_found: int
    """Named ids, subjects or classes that no row holds."""
    removed_classes: list[int]
    """Output positions of the classes that have no training row left."""
    digest: str
    """HMAC-SHA-256 under the project's secret, of the selected rows' ids or, for a people's
    request, of its subjects."""


class Accuracies(Reply):
    """A model's accuracy on the retained and the forget rows, in training and in test data."""

    retain: float | None
    forget: float | None
    retain_test: float | None
    """Validation rows stand in for test rows, here and in `forget_test`, if there are none."""
    forget_test: float | None

    @classmethod
    def none(cls) -> Self:
        """Gives the accuracies of a model that has none."""
        return cls(retain=None, forget=None, retain_test=None, forget_test=None)


class Sample(Reply):
    """The size and standard error of a sample of the retained rows."""

    rows: int
    standard_error: float
    """An upper bound on the standard error of each `retain` figure."""


class AccuracyTable(Reply):
    """Accuracies before and after unlearning, and the baselines' mean."""

    original: Accuracies
    unlearned: Accuracies
    baseline: Accuracies | None
    retain_sample: Sample | None = None
    """Set where `retain` was measured on a sample, as it is for many rows or a large model."""


class Score(Reply):
    """Jutglar Puig's (2025) score: each figure is a mean over the baselines."""

    utility: float | None
    """The accuracy on all test rows, over the baseline's. It counts a forgotten class's rows too,
    so it rewards remembering."""
    forgetting: float
    """1 minus the mean, over the forget rows, of ‖p - p_baseline‖₂ / √2."""
    metric: float | None
    """`utility` times `forgetting`."""
    loss_ratio: float | None
    """The cross-entropy on the retained rows, over the baseline's. The thesis defines utility by
    this ratio, but its tables are ratios of accuracy."""
    retained_utility: float | None = None
    """`utility` on the test rows that no request selects, so that remembering earns nothing."""
    retained_metric: float | None = None
    """`retained_utility` times `forgetting`."""


class Attack(Reply):
    """How well output entropy, or a row's error or loss, tells forget rows from unseen ones."""

    member_rate: float | None
    """The share of forget rows that an attacker, tuned on retained rows, calls training rows. It
    should equal the baseline's, and not 0."""
    auc: float | None
    tpr_at_1_percent_fpr: float | None
    tpr_at_01_percent_fpr: float | None
    """The true-positive rate at 0.1% false positives."""


class AttackTable(Reply):
    """The entropy attack's results before and after unlearning, and the baselines' mean."""

    original: Attack
    unlearned: Attack
    baseline: Attack | None


class Extraction(Reply):
    """How much of some rows a language model recites. Both figures are means over the rows."""

    strength: float
    """The share of a row, at its end, that greedy decoding gives when prompted with the rest."""
    exact_memorisation: float
    """The share of a row's tokens that are the likeliest, given the true ones before them."""


class ExtractionTable(Reply):
    """What a language model recites of the forget rows, before and after. It holds no text."""

    original: Extraction | None
    unlearned: Extraction | None
    held_out: Extraction | None
    """The unlearned model on the held-out rows: what it gives of texts that it never saw."""


class Check(Reply):
    """The result of one check: the measured value against its expected range."""

    name: str
    outcome: Literal["passed", "failed", "not_measured"]
    value: float | None = None
    expected: tuple[float, float] | None = None
    """The range in which a model that never saw the rows would fall."""
    standard_error: float | None = None
    original: float | None = None
    """The same measure on the version that the job started from."""
    power: bool = False
    """Whether the check can tell the original from a model that never saw the rows."""
    reason: str

    @property
    def spec(self) -> CheckSpec:
        """Gives the check's declaration."""
        return CHECKS[self.name]

    @property
    def cannot_tell(self) -> bool:
        """Whether the check says nothing: it was not measured, or no value could have failed."""
        is_known = self.name in CHECKS  # a later service may run other checks
        return self.outcome == "not_measured" or (is_known and self.expected == self.spec.limits)


class Evidence(Reply):
    """The held-out rows, baselines and reference pool that the verdict rests on."""

    held_out_rows: int
    baselines: int
    pool: bool


class Residual(Reply):
    """The share of the original's membership signal that the strongest attack still finds."""

    value: float
    low: float
    """A lower 95% bound, which allows for the number of attacks."""
    high: float
    """The highest one-sided 95% bound of any attack."""
    attack: str
    """The name of the strongest attack's check."""


class PolicyVerdicts(Reply):
    """The verdict under each policy; `null` for a policy whose checks did not run."""

    outputs: Verdict | None = None
    weights: Verdict | None = None


class Utility(Reply):
    """The model's `metric` on the retained test rows, before and after."""

    metric: Metric | str
    """For an `opaque` model, an entry of its trainer's `metrics.json`."""
    original: float
    unlearned: float
    standard_error: float
    """The standard error of the difference between the two."""


class UnusedWeights(Reply):
    """The tensors that the model's `forward` never reads, and what the download holds instead."""

    replaced: list[str] = []
    """Now copies of the unlearned weights that they mirror, as an EMA copy does."""
    reset: list[str] = []
    """Now freshly initialised."""


class Findings(Reply):
    """The verdict on a model, with the checks and figures behind it."""

    verdict: Verdict
    reason: str
    """Why the verdict is what it is, with the change of the model's `metric` in points."""
    evidence: Evidence
    task: TaskName = "classification"
    accuracy: AccuracyTable
    rmse: AccuracyTable | None = None
    """For regression, whose accuracies are `null`: the error on the same sets of rows."""
    score: Score | None
    """`null` without baselines."""
    membership: AttackTable | None
    extraction: ExtractionTable | None = None
    """Only for a language model."""
    checks: list[Check]
    audit_version: int = 1
    """2 has the recovery attacks. 3 adds their tail tests, the attack on kept layers and
    `held_out_alike`. A stored report without this field is of version 1."""
    residual: Residual | None = None
    """`null` where no attack has power, or none ran."""
    by_policy: PolicyVerdicts | None = None
    utility: Utility | None = None
    from_scratch: bool = False
    """Whether every weight was trained anew on retained rows alone, from a fresh start or the
    recipe's `init`."""


class Candidate(Reply):
    """One run of a method in `auto`'s search, judged on other held-out rows than the verdict."""

    algorithm: dict[str, Any]
    outcome: CandidateOutcome
    """`narrow`: no check failed, but it passed barely or not at all, or lost too much utility."""
    failed_checks: list[str]
    seconds: float
    utility_loss: float | None = None
    """For a restart, what is compared with the request's `max_utility_loss`."""


class Search(Reply):
    """The budget of `auto`'s search and, if it retrained instead, why."""

    budget: dict[str, float]
    """Empty where the search had no budget."""
    retrained_because: str | None


class Seconds(Reply):
    """The time spent on unlearning and on evaluation, and that of a retraining if known."""

    unlearn: float
    """For `auto`, that of all candidates and their checks."""
    evaluate: float
    retrain: float | None
    """Measured, or declared in the recipe."""


class Outcome(Findings):
    """The findings, with the method that produced the model and the time that it took."""

    algorithm: dict[str, Any]
    """The method that made the result, with every parameter resolved. It can be sent again as it
    is, unless its name is a strategy's, `external` for an audit, or `none` where nothing ran."""
    search: Search | None = None
    """Only for `auto`."""
    candidates: list[Candidate] = []
    seconds: Seconds
    plots: Plots | None = None
    """The aggregates that the report's page draws."""
    unused_weights: UnusedWeights | None = None
    strategy: StrategyUse | None = None
    """Set where the model's `training.strategy` was used, or declined."""
    trainer: TrainerUsed | None = None
    """Set where the model's trainer made the result."""

    @property
    def figures(self) -> AccuracyTable:
        """The table that has figures: `rmse` for regression, else `accuracy`."""
        return self.rmse or self.accuracy

    @property
    def retrained(self) -> bool:
        """Whether the model was trained from scratch, in a report of any audit version."""
        if self.audit_version > 1:
            return self.from_scratch
        return self.algorithm["name"] == "retrain" and self.verdict != "nothing_to_forget"


class Provenance(Reply):
    """The weights, data, seed, device and software versions behind a result."""

    input_version: int
    input_sha256: str
    """The digest of the safetensors file, as is `output_sha256`."""
    output_sha256: str
    dataset_sha256: str
    seed: int | None
    device: str
    versions: dict[str, str]


class Batch(Reply):
    """The run that a request shared with others."""

    id: str
    """The first job of the batch."""
    requests: int
    rows: int
    """The training rows that it was to remove, for all of its requests."""
    verdict_covers: Literal["group", "request"]
    """`group`: the verdict is empirical, and speaks of those rows together, not of each request."""


class Report(Outcome):
    """The report of a deletion or an audit. It holds no names, raw ids or pictures."""

    format: int = 1
    job: str
    model: str
    policy: Policy
    guarantee: Literal["exact", "empirical"]
    """`exact` if the service trained every weight anew from a fresh start, or by the model's
    strategy. Otherwise `empirical`."""
    forget: ForgetSummary
    removed_again: list[str] = []
    """Earlier requests whose removal did not meet `policy`, and whose rows this job took again."""
    batch: Batch | None = None
    """Set if the run was shared. The checks, accuracies, plots and seconds are then the run's."""
    provenance: Provenance
