"""Parses the service's replies, also those of a later release.

A later release may add fields, and values to an enum. The contracts list the known values and
refuse others, since the service builds and stores them. Only the client accepts more.
"""

import operator
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError, create_model

from unlearnd.contracts.base import Reply

AnyReply = TypeVar("AnyReply", bound=Reply)


def parse(reply: type[AnyReply], content: bytes | str) -> AnyReply:
    """Parses JSON as the given type. An unknown value of an enum is kept as its text."""
    try:
        return reply.model_validate_json(content)
    except ValidationError:
        parsed: AnyReply = TypeAdapter(_lenient_model(reply)).validate_json(content)
        return parsed


@cache
def _lenient_model(model: type[BaseModel]) -> Any:
    """Returns a type that accepts unknown enum values in the model's fields, then builds it."""
    fields: dict[str, Any] = {
        name: (_lenient(field.annotation), ... if field.is_required() else None)
        for name, field in model.model_fields.items()
    }

    def build(parsed: Reply) -> BaseModel:
        given = {name: value for name, value in parsed if name in parsed.model_fields_set}
        return model.model_construct(**given)

    return Annotated[create_model(model.__name__, __base__=Reply, **fields), AfterValidator(build)]


def _lenient(annotation: Any) -> Any:
    """Returns the annotation with `str` for each enum in it, at any depth."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is None:
        return _lenient_model(annotation) if _is_model(annotation) else annotation
    if origin is Literal:  # a single value is no enum: it tells a union's members apart
        return type(arguments[0]) if len(arguments) > 1 else annotation
    if origin is Annotated:
        return _lenient(arguments[0])
    if origin not in (Union, UnionType):
        return origin[tuple(map(_lenient, arguments))]
    union = reduce(operator.or_, map(_lenient, arguments))
    if sum(map(_is_model, arguments)) > 1:  # a new member, such as a new strategy
        return Annotated[union | Reply, Field(union_mode="left_to_right")]
    return union


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)
