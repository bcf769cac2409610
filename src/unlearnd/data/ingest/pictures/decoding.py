"""Turns picture files of any size and colour mode into arrays of one shape."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from unlearnd.contracts.errors import InvalidInput, UnlearndError
from unlearnd.data.arrays import Hashes
from unlearnd.data.dataset import AS_STORED_FILE, TAGGED_FILE
from unlearnd.data.ingest.archives import DiskBudget, Member
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.formats import PICTURE_SUFFIXES
from unlearnd.data.writing import append_inputs, inputs_file

# Only these of Pillow's formats are allowed: for EPS it would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_LONGEST_CHOSEN_SIDE = 256
Shape = tuple[int, int, int]
"""Height, width and channels."""


@dataclass(frozen=True, slots=True)
class Header:
    """A picture's size and whether it is greyscale, known without decoding its pixels."""

    size: tuple[int, int]
    """Height and width, once upright."""
    stored_size: tuple[int, int]
    grey: bool


@dataclass(frozen=True)
class Pixels:
    """Describes the pictures that were written."""

    shape: list[int]
    """Channels, height and width."""
    stored_shape: list[int] | None
    """The same where rotation tags are ignored, and None if no picture has one."""
    fingerprints: Hashes


@contextmanager
def _opened(member: Member) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            member.open() as file,
            Image.open(file, formats=_FORMATS) as picture,
        ):
            yield picture
    except (UnlearndError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else str(error)
        raise InvalidInput(
            f"The picture {str(member.path)!r} cannot be read ({cause}). "
            "Remove it, or save it again as PNG or JPEG."
        ) from error


def read_header(member: Member, disk: DiskBudget, required: bool = False) -> Header | None:
    """Read a picture's header. Return None if the file is no picture and is not named like one."""
    try:
        with _opened(member) as picture:
            width, height = picture.size
            disk.check(4 * width * height, f"the picture {str(member.path)!r}", "Make it smaller")
            # `getexif` would decode a whole PNG that has no EXIF in its header. Pillow reports a
            # TIFF's size upright already.
            tagged = "exif" in picture.info and picture.format != "TIFF"
            sideways = tagged and picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            size = (width, height) if sideways else (height, width)
            return Header(size, (height, width), _is_grey(picture))
    except InvalidInput as error:
        unknown = isinstance(error.__cause__, UnidentifiedImageError | ValueError)
        if unknown and not required and member.path.suffix.lower() not in PICTURE_SUFFIXES:
            return None
        raise


def _is_grey(picture: Image.Image) -> bool:
    if picture.mode == "P":
        colours = np.reshape(picture.getpalette() or [], (-1, 3))
        return bool((colours == colours[:, :1]).all())
    return picture.mode.split(";")[0] in _GREY_MODES


def _choose_shape(sizes: list[tuple[int, int]], channels: int, context: IngestContext) -> Shape:
    """Choose the height, width and channels that all pictures are stored with.

    Unless the options say otherwise, the size is that of most pictures or else the median, capped
    at 256.
    """
    if context.options.picture_size is not None:
        return (*context.options.picture_size, channels)
    (height, width), count = Counter(sizes).most_common(1)[0]
    if count <= len(sizes) / 2:
        middle = np.median(sizes, axis=0)
        scale = min(1, _LONGEST_CHOSEN_SIDE / middle.max())
        height, width = (max(1, round(side * scale)) for side in middle.tolist())
    return height, width, channels


def write_pixels(
    members: Iterable[Member], headers: list[Header], context: IngestContext
) -> Pixels:
    """Decode pictures into the dataset's inputs, and into the files of `data.rotation`."""
    count = len(headers)
    channels = context.options.channels or (1 if all(header.grey for header in headers) else 3)
    shape = _choose_shape([header.size for header in headers], channels, context)
    stored_shape = _choose_shape([header.stored_size for header in headers], channels, context)
    if context.options.picture_size is None and (sizes := len({h.size for h in headers})) > 1:
        context.warnings.append(
            f"The pictures have {sizes} different sizes, and were all resized to a height of "
            f"{shape[0]} and a width of {shape[1]}. Give the model's own size as `picture_size`."
        )
    largest = max(math.prod(shape), math.prod(stored_shape))
    context.disk.check(count * largest, "the dataset", "Give a smaller `picture_size`")
    fingerprints, tagged = np.empty(count, dtype=np.uint64), np.zeros(count, dtype=bool)
    transparent, second = 0, None
    with inputs_file(context.folder, np.uint8, (count, *shape)) as file, ExitStack() as stack:
        for row, member in enumerate(members):
            with _opened(member) as picture:
                picture.load()  # which turns a TIFF, as it does for every user of Pillow
                tagged[row] = picture.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
                is_needed = tagged[row] or stored_shape != shape
                as_stored = _decode(picture, stored_shape)[0] if is_needed else None
                ImageOps.exif_transpose(picture, in_place=True)
                pixels, had_alpha = _decode(picture, shape)
            [fingerprints[row]] = append_inputs(pixels[None], file)
            if as_stored is not None:
                second = second or stack.enter_context((context.folder / AS_STORED_FILE).open("wb"))
                second.write(as_stored.tobytes())
            transparent += had_alpha
            context.on_progress(row / count)
    if transparent:
        context.warnings.append(
            f"{transparent} pictures have transparent parts. Their alpha was dropped, so the "
            "colours under it show."
        )
    if second is None:
        return Pixels([channels, *shape[:2]], None, fingerprints)
    np.save(context.folder / TAGGED_FILE, tagged)
    return Pixels([channels, *shape[:2]], [channels, *stored_shape[:2]], fingerprints)


def _decode(picture: Image.Image, shape: Shape) -> tuple[NDArray[np.uint8], bool]:
    """Bring a picture to `shape`, and return its pixels and whether any were transparent.

    Alpha is dropped, as torchvision does.
    """
    height, width, channels = shape
    picture = _eight_bits(picture)
    transparent = False
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        transparent = bool(np.asarray(picture.getchannel("A")).min() < 255)
    picture = picture.convert("L" if channels == 1 else "RGB")
    if picture.size != (width, height):
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(shape), transparent


def _eight_bits(picture: Image.Image) -> Image.Image:
    """Scale a 16-bit or float picture to 8 bits. Pillow's conversion would clip it to white."""
    if picture.mode[0] not in "IF":
        return picture
    values, white = np.asarray(picture, dtype=np.float64), 1 if picture.mode == "F" else 2**16 - 1
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are not between 0 and {white}")
    return Image.fromarray(np.round(values * (255 / white)).astype(np.uint8))
