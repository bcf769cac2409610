"""Finds a column of `train`, `val` and `test` that the options do not name."""

from unlearnd.contracts.datasets import TEXT_ROLES, ReadOptions
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.keys import SPLIT_WORDS, TRAIN
from unlearnd.data.ingest.tables.columns import KEY_ROLES
from unlearnd.data.ingest.tables.spool import Spool
from unlearnd.data.names import Names, fold

_USUAL_NAMES = {
    *("split", "splits", "datasplit", "datasetsplit", "traintest", "traintestsplit"),
    *("set", "subset", "dataset", "settype", "partition", "usage", "fold"),
}
_LIKE_SPLITS = {*SPLIT_WORDS, "eval", "evaluation", "holdout", "heldout", "unused"}


class UnnamedSplit(InvalidInput):
    """A column seems to give the splits, but may as well be something else."""


def with_split_column(
    spools: list[Spool], options: ReadOptions, context: IngestContext
) -> ReadOptions:
    """Return the options with such a column as `split`, or raise where that would be a guess.

    Unnamed, it would make every row a training row. But to take it wrongly would have the service
    say that a model never saw rows that it did.
    """
    if options.split is not None:
        return options
    named = [name for role in (*KEY_ROLES, *TEXT_ROLES) for name in options.named(role)]
    named += [*(options.ignore or []), *(options.types or {})]
    settled = set(map(Names(spools[0].profiles).find, named))
    found = [n for n in spools[0].profiles if n not in settled and _seems_a_split(n, spools)]
    if not found:
        return options
    name, training = found[0], [spool for spool in spools if spool.source.split == TRAIN]
    splits = {SPLIT_WORDS.get(fold(word)) for word in _words(name, training)}
    is_whole = not any(spool.profiles[name].marks for spool in training if name in spool.profiles)
    is_the_only_way = fold(name) in _USUAL_NAMES and training == spools and not context.holdout
    if (
        len(found) == 1
        and is_whole
        and None not in splits
        and (splits == {TRAIN} or is_the_only_way)
    ):
        context.warnings.append(
            f"The column {name!r} was taken for the `split`. If it is none, list it in `ignore`."
        )
        return options.model_copy(update={"split": name})
    raise UnnamedSplit(
        f"The column {name!r} holds {some(sorted(_words(name, spools)))}"
        f"{'' if is_whole else ', and in some rows nothing'}. If it says which rows "
        "the model was trained on, name it as `split`. If not, list it in `ignore`, or in `types` "
        "as a category for models to see."
    )


def _seems_a_split(name: str, spools: list[Spool]) -> bool:
    words = set(map(fold, _words(name, spools)))
    if TRAIN not in map(SPLIT_WORDS.get, words):
        return False
    return fold(name) in _USUAL_NAMES or (len(words) > 1 and words <= _LIKE_SPLITS)


def _words(name: str, spools: list[Spool]) -> set[str]:
    """Return a column's different values, and none if they are many."""
    found = [spool.profiles[name].words for spool in spools if name in spool.profiles]
    return set() if None in found else {word for words in found for word in words or ()}
