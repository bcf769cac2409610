"""Reads each picture's split and class from the folders that it lies in."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.archives import Member, Room
from unlearnd.data.formats import WHAT_WORKS
from unlearnd.data.keys import SPLIT_WORDS, TEST, TRAIN
from unlearnd.data.names import fold
from unlearnd.data.pictures.decoding import Header, read_header

_TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx"}
HOW_TO_LAY_OUT = "Lay the pictures out as train/<class>/... and, if you have it, test/<class>/..."


@dataclass(frozen=True, slots=True)
class Picture:
    member: Member
    header: Header
    id: str
    """Its path, less the folders that wrap the whole dataset."""
    split: int
    folder: str | None
    """The one that names its class."""


@dataclass(frozen=True)
class Layout:
    pictures: list[Picture]
    tables: list[Member]
    warnings: list[str]


def read_layout(members: list[Member], title: str, is_test: bool, room: Room) -> Layout:
    headers = [(member, read_header(member, room)) for member in members]
    found = [(member, header) for member, header in headers if header is not None]
    others = [member for member, header in headers if header is None]
    if not found:
        raise InvalidInput(
            f"{title.capitalize()} is an archive without pictures or arrays; it holds "
            f"{some((str(member.path) for member in others), 5) or 'nothing'}. Send tables one "
            f"by one, as `file` and `test_file`. {WHAT_WORKS}"
        )
    depth = _wrapping_depth([member.path for member, _ in found], is_test)
    paths = [member.path.parts[depth:] for member, _ in found]
    splits = [SPLIT_WORDS.get(fold(path[0])) if len(path) > 1 else None for path in paths]
    # Beside other classes, a folder called `train` holds trains.
    by_split = None not in splits
    if not by_split and {TRAIN, TEST} <= set(splits):
        raise InvalidInput(
            f"{'/'.join(paths[splits.index(None)])!r} in {title} lies outside the folders of the "
            f"splits. {HOW_TO_LAY_OUT}"
        )
    if not by_split and (odd := _holding_class_folders(paths, splits)):
        raise InvalidInput(f"{odd!r} in {title} is not in train, val or test. {HOW_TO_LAY_OUT}")

    pictures = []
    for (member, header), path, split in zip(found, paths, splits, strict=True):
        inside = path[1:] if by_split else path
        id = "/".join(("test", *path) if is_test and not by_split else path)
        split = split if by_split and split is not None else TRAIN
        split = TEST if is_test and split == TRAIN else split
        pictures.append(Picture(member, header, id, split, inside[0] if len(inside) > 1 else None))
    tables = _metadata_tables(others)
    unused = [str(member.path) for member in others if member not in tables]
    warnings = [f"These files in {title} were not used: {some(unused, 5)}."] if unused else []
    return Layout(sorted(pictures, key=lambda p: (p.split, p.id)), tables, warnings)


def _wrapping_depth(paths: list[PurePosixPath], is_test: bool) -> int:
    """How many folders hold everything, above those of the splits or classes."""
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


def _holding_class_folders(paths: list[tuple[str, ...]], splits: list[int | None]) -> str | None:
    """A stray folder beside `train/<class>/`, which would turn `train` into a class."""
    trained = [path for path, split in zip(paths, splits, strict=True) if split == TRAIN]
    if trained and all(len(path) > 2 for path in trained):
        return "/".join(paths[splits.index(None)])
    return None


def _metadata_tables(others: list[Member]) -> list[Member]:
    named = [member for member in others if member.path.name.lower().startswith("metadata.")]
    return named or [m for m in others if _TABLE_SUFFIXES & set(map(str.lower, m.path.suffixes))]
