"""Reads each picture's split and class from the folders that it lies in."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.ingest.archives import Member
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.filenames import is_table
from unlearnd.data.ingest.formats import WHAT_WORKS, Source
from unlearnd.data.ingest.keys import SPLIT_WORDS, TEST, TRAIN
from unlearnd.data.ingest.pictures.decoding import Header, read_header
from unlearnd.data.names import capital, fold

HOW_TO_LAY_OUT = "Lay the pictures out as train/<class>/... and, if you have it, test/<class>/..."


@dataclass(frozen=True, slots=True)
class Picture:
    """One picture of an archive, with the id, split and class folder that its path gives."""

    member: Member
    header: Header
    id: str
    """Its path, less the folders that wrap the whole dataset."""
    split: int
    folder: str | None
    """The folder that names its class."""


def read_layout(
    source: Source, members: list[Member], context: IngestContext
) -> tuple[list[Picture], list[Member]]:
    """Sort an archive's files into pictures and tables, and read splits and classes from paths."""
    title = source.title
    is_test = source.split == TEST
    headers = [(member, read_header(member, context.disk)) for member in members]
    found = [(member, header) for member, header in headers if header is not None]
    others = [member for member, header in headers if header is None]
    if not found:
        raise InvalidInput(
            f"{capital(title)} is an archive without pictures, tables or arrays; it holds "
            f"{some((str(member.path) for member in others), 5) or 'nothing'}. Unpack any "
            f"archives within it. {WHAT_WORKS}"
        )
    depth = _wrapping_depth([member.path for member, _ in found], is_test)
    paths = [member.path.parts[depth:] for member, _ in found]
    level = _level_of_splits(paths, title)

    pictures, deep = [], True
    for (member, header), path in zip(found, paths, strict=True):
        folders, split = list(path[:-1]), TRAIN
        if level is not None:
            split = _split_named(folders.pop(level)) or TRAIN
        id = "/".join(path)
        if is_test and split == TRAIN:
            id, split = f"test/{id}", TEST
        pictures.append(Picture(member, header, id, split, folders[0] if folders else None))
        deep &= len(folders) > 1
    tables = list(filter(is_metadata, others)) or [m for m in others if is_table(m.path)]
    if unused := [str(member.path) for member in others if member not in tables]:
        context.warnings.append(f"These files in {title} were not used: {some(unused, 5)}.")
    if deep:
        context.warnings.append(
            f"The outer folder was taken for the class: {pictures[0].folder!r} for "
            f"{pictures[0].id!r}. If that is wrong: {HOW_TO_LAY_OUT}"
        )
    return sorted(pictures, key=lambda picture: (picture.split, picture.id)), tables


def _split_named(folder: str) -> int | None:
    """Return the split that a folder's name means, as with `test`, `Test set` or `seg_test`."""
    named = {SPLIT_WORDS.get(word) for word in re.split(r"[\s_-]+|set$", folder.lower())} - {None}
    return named.pop() if len(named) == 1 else None


def _level_of_splits(paths: list[tuple[str, ...]], title: str) -> int | None:
    """Return the depth of the split folders: 0 for train/<class>, 1 for <class>/train.

    Returns None if there are none. A `train` folder among class folders is a class.
    """
    for level in (0, 1):
        splits = [_split_named(path[level]) if len(path) > level + 1 else None for path in paths]
        if None not in splits and len(set(splits)) == len({fold(path[level]) for path in paths}):
            return level
    splits = [SPLIT_WORDS.get(fold(path[0])) for path in paths]
    trained = [path for path, split in zip(paths, splits, strict=True) if split == TRAIN]
    if trained and (TEST in splits or all(len(path) > 2 for path in trained)):
        if None not in splits:
            return 0
        raise InvalidInput(
            f"{'/'.join(paths[splits.index(None)])!r} in {title} lies outside the folders of the "
            f"splits. {HOW_TO_LAY_OUT}"
        )
    return None


def _wrapping_depth(paths: list[PurePosixPath], is_test: bool) -> int:
    """Count the folders that wrap the whole dataset, above those of the splits or classes."""
    depth, shallowest = 0, min(len(path.parts) for path in paths)
    while depth < shallowest - 1 and len(names := {path.parts[depth] for path in paths}) == 1:
        if fold(names.pop()) in SPLIT_WORDS:
            below = {fold(path.parts[depth + 1]) for path in paths}
            if not below <= SPLIT_WORDS.keys():
                break
        elif is_test and depth == shallowest - 2:  # a test file may have one class
            break
        depth += 1
    return depth


def is_metadata(member: Member) -> bool:
    """Return whether a file is named `metadata.*`."""
    return member.path.name.lower().startswith("metadata.")
