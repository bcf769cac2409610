"""Finds a dataset's table files and their splits: one file, or a folder of shards and splits."""

import re
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePosixPath
from urllib.parse import unquote

from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.ingest.archives import DiskBudget, Member, chunks_of, open_members
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.filenames import is_table, split_in
from unlearnd.data.ingest.formats import Source, identify
from unlearnd.data.ingest.keys import TEST, TRAIN
from unlearnd.data.ingest.tables.raw import NoHeader, NoRows
from unlearnd.data.ingest.tables.spool import MissingMarks, Spool, spool_table
from unlearnd.data.names import Names, capital

_SHARD_NUMBER = re.compile(r"=[^/]*|[0-9a-f-]{8,}|\d+")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_tables(context: IngestContext) -> list[Spool]:
    """Spool the upload's tables. A folder's empty and unlabelled ones are left out."""
    spools: list[Spool] = []
    for upload in context.sources:
        if not upload.holds_tables:
            spools.append(spool_table(upload, context))
            continue
        for source in _unpacked(upload, context):
            try:
                spool = _spooled(source, spools, context)
            except NoRows:
                spool = None
            if spool is None:
                context.warnings.append(
                    f"{capital(source.title)} has no rows with a label, and was left out."
                )
            else:
                spools.append(spool)
        if not any(spool.source.split == upload.split for spool in spools):
            raise InvalidInput(
                f"{capital(upload.title)} holds no table with labelled rows for "
                f"{'testing' if upload.split == TEST else 'training'}. Add one."
            )
    return spools


def _spooled(source: Source, earlier: list[Spool], context: IngestContext) -> Spool | None:
    if source.split == TRAIN or context.options.is_unlabelled:
        return spool_table(source, context)
    if (spool := spool_labelled(source, context)) is None:
        return None
    # GLUE and others publish a test set with -1 for every label.
    trained = (_labels(s, context.options) for s in earlier if s.source.split == TRAIN)
    hidden = _labels(spool, context.options) == {"-1"} and not context.label_map
    return None if hidden and not any("-1" in labels for labels in trained) else spool


def spool_labelled(source: Source, context: IngestContext) -> Spool | None:
    """Spool a table, or return None if it lacks the label's column or has nothing in it."""
    try:
        spool = spool_table(source, context)
    except NoHeader:
        return None
    missing = MissingMarks.of(context.options.missing).anywhere
    return spool if _labels(spool, context.options) - set(missing) else None


def _labels(spool: Spool, options: ReadOptions) -> set[str]:
    names = filter(None, map(Names(spool.profiles).find, options.named("label")))
    batches = (batch for name in names for batch in spool.batches(only=name))
    return {text for batch in batches for text in batch.column(0).dictionary.to_pylist()}


def unpacked_table(member: Member, disk: DiskBudget) -> Source:
    """Copy a table out of its archive, and detect its format."""
    title = f"the table {str(member.path)!r}"
    source = identify(disk.unpack(chunks_of(member.open, title), title), title, disk)
    if source.format in ("zip", "tar", "npz"):
        raise InvalidInput(f"{str(member.path)!r} is not a table. Save it as CSV.")
    return source


def _unpacked(upload: Source, context: IngestContext) -> list[Source]:
    title = upload.title
    with open_members(upload.path, upload.format == "zip", title, context.disk) as members:
        splits = _splits([m.path for m in members if is_table(m.path, plain=True)], upload.split)
        _check_one_table([path for path in splits if splits[path] == upload.split], title, context)
        if unused := [str(m.path) for m in members if m.path not in splits]:
            context.warnings.append(f"These files in {title} were not used: {some(unused, 5)}.")
        used = [member for member in members if member.path in splits]
        sources, size = [], 0
        for member in sorted(used, key=lambda m: (splits[m.path], _in_order(m.path))):
            source = unpacked_table(member, context.disk)
            context.disk.check(size := size + source.path.stat().st_size, title)
            constants = _partitions(member.path)
            sources.append(replace(source, split=splits[member.path], constants=constants))
    return sources


def _splits(paths: list[PurePosixPath], given: int) -> dict[PurePosixPath, int]:
    """Choose the files that hold the data, each with its split."""
    levels = zip(*(path.parts[:-1] for path in paths), strict=False)
    wrapping = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    named = {path: split_in(*path.parts[wrapping:]) for path in paths}
    known = {path: split for path, split in named.items() if split is not None}
    if given == TEST and len(set(known.values())) > 1:
        raise InvalidInput("The test file holds several splits. Send that folder as `file`.")
    if TRAIN in known.values() or (given == TEST and known):
        return known if given == TRAIN else dict.fromkeys(known, TEST)
    others = [path for path in paths if path not in known]
    return known | dict.fromkeys([path for path in others if is_table(path)] or others, given)


def _check_one_table(paths: list[PurePosixPath], title: str, context: IngestContext) -> None:
    """Refuse several datasets or formats in one folder, which would be mixed or read twice."""
    shapes = {PurePosixPath(_SHARD_NUMBER.sub("#", str(path))): str(path) for path in paths}
    kinds = {(shape.parent, shape.suffix): path for shape, path in shapes.items()}
    if len(kinds) > 1:
        raise InvalidInput(
            f"{capital(title)} holds {some(kinds.values(), 5)}, which are not shards of one table. "
            "Upload only the folder or the files that the model learned from."
        )
    if len(shapes) > 1:
        context.warnings.append(f"{some(shapes.values(), 5)} in {title} were read as one table.")


def _in_order(path: PurePosixPath) -> str:
    """Return a natural sort key, by which part-2 comes before part-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path))


def _partitions(path: PurePosixPath) -> dict[str, str]:
    """Read the columns that Spark and pandas move into folders' names, such as `country=DE`."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in path.parts[:-1] if "=" in folder)
    return {name: "" if value == _NO_PARTITION else value for name, value in pairs}
