"""The service's replies about files, models, jobs and baselines."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from unlearnd.contracts.base import Metric, Reply, TaskName
from unlearnd.contracts.mentions import Mentions
from unlearnd.contracts.recipe_check import RecipeCheck
from unlearnd.contracts.report import Accuracies, Verdict
from unlearnd.contracts.strategies import Estimate, Layered

Readiness = Literal["preparing", "ready", "rejected"]
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
DeletionState = Literal["pending", "applied", "withdrawn"]
CheckpointFormat = Literal["safetensors", "pt", "zip"]

UNSETTLED = ("preparing", "queued", "running")
MOST_VERSIONS_SHOWN = 50

Item = TypeVar("Item")


class Page(Reply, Generic[Item]):
    """One page of a list. `next_cursor` is `null` on the last."""

    items: list[Item]
    next_cursor: str | None


class Fault(Reply):
    """What is wrong with one field of a request."""

    field: str
    detail: str


class Problem(Reply):
    """An error, as RFC 9457 describes it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The cause and the fix. Its words may change between releases."""
    code: str = "error"
    """Names the kind of problem, and stays the same when `detail` is reworded.

    409: `conflict`, `preparing`, `rejected`, `in_use`, `job_open`, `no_result`, `verdict_failed`,
    `model_retired`, `request_closed`, `request_not_done`, `not_retryable`.

    410: `gone`, `checkpoint_purged`, `checkpoint_deleted`.

    422: `invalid_input`, `validation`, `unknown_parameter`, `blank_name`, `empty_upload`,
    `unmatched`, `unreadable_list`, `no_recipe`, `no_record`, `record_too_large`,
    `too_large_for_method`, `policy_needs_retraining`, `holdout_checkpoint`, `no_subjects`,
    `population_needed`, `unknown_population`, `population_differs`, `webhook_host`,
    `no_init`, `unknown_trainer`, `opaque_model`.

    Others: `unauthorized`, `forbidden`, `not_found`, `method_not_allowed`, `too_large`,
    `too_costly`, `queue_full`, `busy`, `unavailable`, `disk_full`, `damaged`, `store_refused`,
    `error`."""
    fields: list[str] = []
    """The request's fields that are at fault, or that would fix the problem."""
    errors: list[Fault] = []
    """For the code `validation`: each fault by itself."""
    names: dict[str, str] = {}
    """The name of each file, dataset and model that `detail` gives by its id."""
    unmatched: list[str] = []
    """For the code `unmatched`: all the values that matched no row."""


class FileUse(Reply):
    """A dataset, model or open job that reads an upload."""

    id: str
    name: str | None
    status: str


class File(Reply):
    """An uploaded file."""

    id: str
    name: str
    sha256: str
    size: int
    used_by: list[FileUse] = []
    created_at: datetime


class Progress(Reply):
    """How far a job has come."""

    stage: str
    fraction: float
    """The share of this stage that is done."""
    eta_seconds: float | None = None
    """The time that this stage is expected to take from now."""


class ModelAccuracy(Reply):
    """Accuracy in each split, on the rows that were not forgotten."""

    train: float | None
    val: float | None
    test: float | None


class Parent(Reply):
    """A version that other weights descend from."""

    model: str
    version: int
    replayed: bool = False
    """Whether they descend from a replay of that version, trained without the excluded people."""


class Version(Reply):
    """One version of a model's weights."""

    version: int
    job: str
    sha256: str
    accuracy: ModelAccuracy
    rmse: ModelAccuracy | None = None
    """For regression, whose accuracies are `null`."""
    metrics: dict[str, float] = {}
    """What its trainer wrote to `metrics.json`. Once it is purged, only the model's `metric`."""
    purged: bool = False
    """Whether a purge has destroyed its weights."""
    parents: list[Parent] = []
    """The versions, of any model, that these weights are known to descend from."""
    fitted_strategy: Layered | None = None
    """The settings that it was trained with, if a search on validation rows chose them."""
    removed_classes: list[str] = []
    """The classes that deletions have left without a training row. `accuracy` leaves them out."""
    created_at: datetime


class Model(Reply):
    """A model and its versions. The head is the current version."""

    id: str
    name: str
    status: Readiness
    """`preparing`, then `ready`, or `rejected` with an `error`."""
    error: str | None
    cancelled: bool = False
    """Whether it is `rejected` only because its job was cancelled."""
    job: str
    """The job that prepares it."""
    dataset: str
    architecture: dict[str, Any]
    input: dict[str, Any]
    """The preprocessing, with every default filled in. Do the same to use a download."""
    training: dict[str, Any] | None
    recipe_check: RecipeCheck | None = None
    """`null` without `training`."""
    metric: Metric | str = "accuracy"
    """For an `opaque` model, an entry of its versions' `metrics`, or `none`."""
    threshold: float | None = None
    accuracy: ModelAccuracy | None
    """The accuracy of the head."""
    rmse: ModelAccuracy | None = None
    """For regression, whose accuracies are `null`: the error of the head."""
    head: int | None
    """The number of the latest version."""
    versions: list[Version]
    """In order. Past 50, the first and the latest 49; `GET /models/{id}/versions` lists all."""
    pending_rows: int = 0
    """Training rows that the head has yet to forget.

    They come from its own requests or from those of other models on the same data. Its next request
    includes them.
    """
    estimate: Estimate | None = None
    """What one person's exact deletion is expected to cost. `null` without a recipe."""
    record_bytes: int | None = None
    """For the strategy `recorded`: the size of a record of all training rows. It is stated before
    the training begins."""
    replaces: str | None = None
    replaced_by: str | None = None
    """Set once the model is retired."""
    attest: datetime | None = None
    warnings: list[str]
    created_at: datetime


class Job(Reply):
    """A piece of background work and its state."""

    id: str
    kind: str
    status: JobStatus
    """Whether the job ran."""
    verdict: Verdict | None
    """Whether the model forgot."""
    error: str | None
    progress: Progress
    attempts: int
    """More than 1 if a worker died or was stopped, or a request of its batch was withdrawn."""
    model: str | None
    version: int | None
    """The version that this job made the head, if it did. A batch's requests share one."""
    batch_id: str | None = None
    """The first job of the batch that it runs or ran in. `null` for a job that runs alone."""
    reference: str | None
    deletion: DeletionState | None
    """A deletion that failed stays `pending`, and the model's next request removes its rows. `null`
    for a trial."""
    request: str | None = None
    """The request on `/requests` that made this job."""
    not_found: int = 0
    """How many of the names in its rule matched no row."""
    dry_run: bool = False
    """Whether it is a purge that only reports."""
    blocked: bool = False
    """Whether it is a purge, or a dry run, that met a blocker."""
    superseded_by: int | None = None
    """The model's head, if that is newer than this job's checkpoint."""
    warnings: list[str] = []
    """Why its checkpoint should not be deployed or, while it is queued, why no worker takes it."""
    log: str | None = None
    """The last 16 KiB that its trainer printed, until a purge erases them. Lists leave it out."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class QueuedJob(Reply):
    """What the operator sees of any project's job: nothing of its request or its data."""

    id: str
    project: str
    project_name: str
    kind: str
    status: JobStatus
    progress: Progress
    created_at: datetime
    started_at: datetime | None


class Preview(Reply):
    """What a forget rule would select. Nothing is changed."""

    rows: int
    """Training rows that the request would remove."""
    already_forgotten: int
    unmatched: list[str]
    by_class: dict[str, int]
    retained_twins: int
    """Training rows that would stay although their inputs are exact copies of removed ones."""
    held_out_rows: int
    """Validation and test rows that the rule selects."""
    carried_rows: int
    """Rows of other requests that the head has not forgotten yet."""
    binding_rows: int = 0
    """Those of `rows` that every other model on the data would have to forget too."""
    removed_classes: list[str] = []
    """The classes of which `rows` are the last training rows."""
    estimate: Estimate | None = None
    mentions: list[Mentions] = []
    """If the body has `mentions`: one item, for the model's dataset."""


class Baseline(Reply):
    """A reference model that was trained without certain rows."""

    id: str
    source: Literal["trained", "registered", "pool"]
    seed: int | None
    cumulative_rows: int
    accuracy: Accuracies
    rmse: Accuracies | None = None
    seconds: float | None
    sha256: str
    created_at: datetime


class AlgorithmInfo(Reply):
    """An unlearning method, with what it needs and its parameters."""

    name: str
    description: str
    needs: list[str]
    """A request that lacks one of these is a 422. `forget_rows` and `retain_rows` only say which
    rows the method reads. `recipe`: the model has `training`. `classes`: the task is
    classification. `whole_class`: the rule leaves no row of one of its classes. `other_class`: each
    forget row has another class left to be given. `input_gradients`: the model reads no text or
    token ids. `convolutions`: a layer that it may change has a square kernel of 2 by 2 or more.
    `decay_to_init`: the recipe has that penalty. `record`: the strategy `recorded` left a record
    that it may use. `plain_sgd`: the recipe has SGD without momentum, clipping, class weights or
    augmentation, and the network has no BatchNorm or dropout. `language_model`: the task is
    generation."""
    tasks: list[TaskName] = []
    """The tasks of the datasets whose models it can serve."""
    parameters: dict[str, Any]
    """The JSON Schema of its parameters."""
