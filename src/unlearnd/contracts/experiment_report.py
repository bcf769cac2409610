"""The report of an experiment. It outlives the data, so it holds no names, raw ids or pictures."""

from typing import Any, Literal

from unlearnd.contracts.base import Reply, TaskName

CsvTable = Literal["results", "runs", "epochs"]
SHORT_RETRAINING = "short_retraining"


class Spread(Reply):
    """The mean and standard deviation of a measure over runs."""

    mean: float
    sd: float | None
    """The sample standard deviation; `null` for a single run."""


class Measures(Reply):
    """The measures of a setting. Each is `null` if it could not be taken or every run diverged."""

    metric: Spread | None = None
    """`utility` times `forgetting`, a mean over the baselines (Jutglar Puig, 2025)."""
    forgetting: Spread | None = None
    """1 minus the mean, over the forget rows, of ‖p - p_baseline‖₂ / √2. For a language model
    it is the mean ratio of a row's loss and the baseline's, the smaller over the larger."""
    utility: Spread | None = None
    """The test accuracy over the baseline's. It counts forgotten classes and regions too, so it
    rewards remembering. For a language model it is the baseline's test loss over the model's and,
    under the metric `recall`, times the retained recall over the baseline's; each at most 1."""
    validation_metric: Spread | None = None
    """The metric with `utility` on the validation rows. Settings are chosen by this alone."""
    retain: Spread | None = None
    """This and the next three are accuracies, or token recall, as in a deletion's report."""
    forget: Spread | None = None
    retain_test: Spread | None = None
    forget_test: Spread | None = None
    member_rate: Spread | None = None
    """The share of forget rows that the entropy attack calls training rows. For a language model,
    that attack reads each row's loss."""
    attack_auc: Spread | None = None
    tpr_at_1_percent_fpr: Spread | None = None
    average_gap: Spread | None = None
    """The gap to the baselines, in percentage points.

    It is a mean over `forget`, `retain`, `retain_test` and `member_rate`.
    """
    weight_distance: Spread | None = None
    """The L2 distance between the weights and the baselines'."""
    weight_change: Spread | None = None
    """The L2 distance between the weights and the original's."""
    forget_kl: Spread | None = None
    """KL(baseline || model) of the outputs on the forget rows."""
    test_kl: Spread | None = None
    seconds: Spread | None = None
    """The time of the method alone. A stacked run counts as its share of the stack's time, so set
    `stacked` to `false` to compare times."""
    work: Spread | None = None
    """The rows that passed through the network, in epochs of training on the retained rows. A pass
    without a gradient counts 0.4. Work on the weights alone, such as `ssse`'s matrices, is not
    counted."""
    retained_utility: Spread | None = None
    """`utility` on the test rows that the rule does not select, where remembering earns nothing."""
    retained_metric: Spread | None = None
    """`retained_utility` times `forgetting`."""
    residual: Spread | None = None
    """The share of the original's membership signal that the strongest recovery attack finds.

    It is over the attacked runs, and `null` where no attack has power.
    """
    class_recovery: Spread | None = None
    """The recall of removed classes after an attacker has fitted the last layer again."""
    forget_loss: Spread | None = None
    """This and all that follow are for language models."""
    held_out_loss: Spread | None = None
    """The loss on the test rows that the rule does not select."""
    extraction: Spread | None = None
    """The share of a forget row, at its end, that greedy decoding recites."""
    truth_ratio: Spread | None = None
    """The forget rows' mean of min(R, 1 / R), where R is the probability of the wrong answers over
    the paraphrase's. This and all that follow are TOFU's (Maini et al., 2024), and need the columns
    `paraphrased_answer` and `perturbed_answer`."""
    forget_quality: Spread | None = None
    """The p-value of a Kolmogorov-Smirnov test between the forget rows' R and a baseline's, as a
    mean over the baselines."""
    model_utility: Spread | None = None
    """The harmonic mean of the retained rows' probability, `retain_rouge` and max(0, 1 - R)."""
    forget_rouge: Spread | None = None
    """The ROUGE-L recall of greedy answers."""
    retain_rouge: Spread | None = None


class Run(Reply):
    """One run's score on the test rows; `null` if it diverged."""

    seed: int | None
    metric: float | None
    forgetting: float | None
    utility: float | None


class Curve(Reply):
    """The metric during the runs, from epoch 0, which is the original.

    It is taken on up to 1,000 forget and validation rows (100 for a language model), at up to 100
    points. A method with several phases has its epochs spread evenly over its steps.
    """

    epochs: list[float]
    mean: list[float]
    sd: list[float | None]


class Epsilon(Reply):
    """How well single forget rows tell these runs from retrained models.

    This is the measure of the NeurIPS 2023 unlearning competition, with threshold attacks on the
    confidence of up to 256 rows, and a delta of 0.00001. It needs 8 repeats and 16 `retrained`.
    """

    score: float
    """The mean over the rows of 2^-⌊ε / 0.5⌋, where a row earns 0 from ε = ⌈ln(runs - 1)⌉. Higher
    is better. With few runs even retraining scores far below 1, so read it against `ceiling`."""
    ceiling: float
    """The same score for retrained models against other retrained models."""
    median: float | None
    """The median of the rows' epsilon; `null` where that is infinite."""
    runs: int
    """The number of models on each side of the comparison."""


class Recovery(Reply):
    """How many of the attacked runs the recovery attacks alone would give each verdict."""

    passed: int
    inconclusive: int
    failed: int


class Result(Measures):
    """One row of the results: a setting of a method, the original, or the retrained models."""

    method: str
    """A method's name, `original`, `retrained` for the held-out retrained models, or
    `short_retraining`."""
    settings: dict[str, Any]
    """The grid's values for this row."""
    algorithm: dict[str, Any] | None
    """Every parameter, as POST /unlearn takes them."""
    chosen: bool = False
    """Whether this is the method's best setting.

    If it was chosen among several, it was run again with new seeds, and all but `validation_metric`
    comes from those runs.
    """
    stacked: bool = False
    diverged: int = 0
    """How many runs diverged. The measures leave them out, and in choosing a setting each scores
    0."""
    error: str | None = None
    """Why a run gave no model."""
    same_cost_as: list[str] = []
    """For `short_retraining`: the methods whose chosen settings take as much `work`."""
    recovery: Recovery | None = None
    """A wrecked model passes these attacks too."""
    epsilon: Epsilon | None = None
    per_epoch: Curve | None = None
    runs: list[Run]


class TracedRun(Run):
    """One run's score, with its curve over the epochs."""

    per_epoch: dict[str, list[float]] | None
    """`epochs`, and at each the `metric`, `forgetting` and `utility` on validation rows."""


class Best(Reply):
    """A method's chosen setting."""

    method: str
    algorithm: dict[str, Any]
    """Every parameter, as POST /unlearn takes them."""
    metric: Spread
    best_run: TracedRun
    worst_run: TracedRun


class Comparison(Reply):
    """The results of an experiment, and each method's best setting."""

    results: list[Result]
    """`original`, `retrained`, each method's settings in the order of the request, and last the
    short retrainings."""
    best: list[Best]
    """The highest `validation_metric` first. A method whose every run diverged is left out."""


class ExperimentProtocol(Reply):
    """How the experiment was run: its repeats, reference models, epoch budget and rows."""

    repeats: int
    baselines: int
    retrained: int
    epochs: int | None
    """The epoch budget, for settings that name no `epochs`."""
    seed: int
    forget_rows: int
    retain_rows: int
    validation_rows: int
    test_rows: int


class ExperimentProvenance(Reply):
    """The weights, data, device and software versions that the experiment used."""

    input_version: int
    input_sha256: str
    dataset_sha256: str
    device: str
    versions: dict[str, str]


class ExperimentReport(Comparison):
    """The report of an experiment."""

    format: int = 1
    kind: Literal["experiment"] = "experiment"
    job: str
    model: str
    task: TaskName = "classification"
    protocol: ExperimentProtocol
    provenance: ExperimentProvenance
