"""The data behind `report.html`'s plots. Classes are output positions, never names."""

from typing import Literal

from unlearnd.contracts.base import Reply

Side = Literal["original", "unlearned", "baseline"]
PlotName = Literal["classes", "entropy", "roc", "space", "attention"]

ROW_PLOTS_FILE = "row-plots.json"
"""The file of a job's artifact that holds `RowPlots`. A purge destroys it."""


class ClassPlot(Reply):
    """Accuracy and confusion by class.

    With many classes, it shows those that the request touches and those that changed most.
    """

    classes: list[int]
    other_classes: int
    """How many classes are pooled in a last row and column of `confusion`."""
    held_out: bool
    """False where there are no held-out rows, and training rows stand in."""
    rows: list[int]
    """The number of rows in each of `classes`, then in all others."""
    accuracy: dict[Side, list[float | None]]
    confusion: dict[Side, list[list[float]]]
    """For each true class, the share of its rows predicted as each class, then as any other."""


class EntropyPlot(Reply):
    """Histograms of output entropy or, for regression, of the error.

    Held-out rows are weighted to the forget rows' classes.
    """

    edges: list[float]
    """The bin edges, in nats or the target's unit. The first bin also holds all values below it."""
    logarithmic: bool
    forget_rows: int
    held_out_rows: int
    forget: dict[Side, list[float]]
    held_out: dict[Side, list[float]]


class Plots(Reply):
    """The report's plots. They are aggregates only, as they are signed and outlive a purge."""

    classes: ClassPlot | None = None
    entropy: EntropyPlot | None = None
    roc: dict[Side, list[float]] | None = None
    """The entropy attack's true-positive rate at evenly spaced false-positive rates, 0 to 1."""
    attention_maps: bool = False
    """Whether attention maps were asked for."""
    missing: dict[PlotName, str] = {}
    """Why a plot was not made."""


class Points(Reply):
    """Positions, scaled from 0 to 1 across the plot, and each point's predicted class."""

    x: list[float]
    y: list[float]
    predicted: list[int]


class Axis(Reply):
    """The name and range of an axis."""

    name: str
    low: float
    high: float


class SpacePlot(Reply):
    """A sample of training rows, in input space or in a projection of the last hidden layer."""

    classes: list[int]
    """The classes that get a colour."""
    labels: list[int]
    forgotten: list[bool]
    rows: list[int] | None = None
    """Each point's position in the dataset. Earlier releases did not store it."""
    points: dict[Side, Points]
    regions: dict[Side, list[list[int]]] | None = None
    """For 2-D data: the class given to each cell of a grid over `axes`, from the bottom row."""
    axes: tuple[Axis, Axis] | None = None


class Attention(Reply):
    """One model's attention map and prediction for a picture."""

    png: str
    """The picture overlaid with its map, in Base64."""
    predicted: int
    probability: float
    """The probability of the picture's true class."""


class AttentionRow(Reply):
    """A picture, with each model's attention map."""

    png: str
    label: int
    row: int | None = None
    """Its position in the dataset. Earlier releases did not store it."""
    maps: dict[Side, Attention]


class AttentionPlot(Reply):
    """Attention maps for a few pictures."""

    method: Literal["grad_cam", "gradient"]
    rows: list[AttentionRow]


class Completion(Reply):
    """A forget row's prompt, and how the new model continues it."""

    row: int
    """The row's position in the dataset."""
    prompt: str
    completion: str


class RowPlots(Reply):
    """Plots of single rows. They are personal data, so they stay out of the report."""

    space: SpacePlot | None = None
    attention: AttentionPlot | None = None
    completions: list[Completion] | None = None
