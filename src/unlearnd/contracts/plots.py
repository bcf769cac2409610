"""The figures behind `report.html`'s plots. Classes are output positions, never names."""

from typing import Literal

from unlearnd.contracts.base import Reply

Side = Literal["original", "unlearned", "baseline"]
PlotName = Literal["classes", "entropy", "roc", "space", "attention"]

ROW_PLOTS_FILE = "row-plots.json"
"""Where `RowPlots` lies in a job's artifact. A purge destroys it."""


class ClassPlot(Reply):
    """With many classes, those that the request touches and those that changed most."""

    classes: list[int]
    other_classes: int
    """How many classes are pooled in a last row and column of `confusion`."""
    held_out: bool
    """False where there are no held-out rows, and training rows stand in."""
    rows: list[int]
    """For each of `classes`, then for all others."""
    accuracy: dict[Side, list[float | None]]
    confusion: dict[Side, list[list[float]]]
    """For each true class, the share of its rows that is given each class, then any other."""


class EntropyPlot(Reply):
    """Histograms of output entropy. Held-out rows are weighted to the forget rows' classes."""

    edges: list[float]
    """In nats. The first bin also holds all below it."""
    logarithmic: bool
    forget_rows: int
    held_out_rows: int
    forget: dict[Side, list[float]]
    held_out: dict[Side, list[float]]


class Plots(Reply):
    """Aggregates only: they are signed with the report, and outlive a purge."""

    classes: ClassPlot | None = None
    entropy: EntropyPlot | None = None
    roc: dict[Side, list[float]] | None = None
    """The entropy attack's true-positive rate at evenly spaced false-positive rates, 0 to 1."""
    attention_maps: bool = False
    """Whether they were asked for."""
    missing: dict[PlotName, str] = {}
    """Why a plot was not made."""


class Points(Reply):
    """From 0 to 1 across the plot."""

    x: list[float]
    y: list[float]
    predicted: list[int]


class Axis(Reply):
    name: str
    low: float
    high: float


class SpacePlot(Reply):
    """A sample of training rows: where they lie, or a projection of the last hidden layer."""

    classes: list[int]
    """Those that get a colour."""
    labels: list[int]
    forgotten: list[bool]
    points: dict[Side, Points]
    regions: dict[Side, list[list[int]]] | None = None
    """For 2-D data: the class given to each cell of a grid over `axes`, from the bottom row."""
    axes: tuple[Axis, Axis] | None = None


class Attention(Reply):
    png: str
    """The picture under its map, in Base64."""
    predicted: int
    probability: float
    """Of the picture's own class."""


class AttentionRow(Reply):
    png: str
    label: int
    maps: dict[Side, Attention]


class AttentionPlot(Reply):
    method: Literal["grad_cam", "gradient"]
    rows: list[AttentionRow]


class RowPlots(Reply):
    """Plots of single rows. They are personal data, so they stay out of the report."""

    space: SpacePlot | None = None
    attention: AttentionPlot | None = None
