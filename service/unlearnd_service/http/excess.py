"""Answers with the cause when the JSON parser gives up on a body, or memory runs out."""

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from unlearnd_service.http.problems import problem, problem_of


def _answer(_: Request, error: Exception) -> JSONResponse:
    match error.__cause__ or error:  # FastAPI says only "There was an error parsing the body"
        case MemoryError():
            detail = "The service has too little memory for this request. Ask for less at a time."
            return problem(413, detail, code="too_costly")
        case RecursionError():
            return problem(400, "The body's lists or objects are nested too deeply. Flatten them.")
        case UnicodeError():
            return problem(400, "The body is not valid text. Send it as UTF-8.")
        case ValueError():
            return problem(400, "A number in the body has too many digits. Send an id as a text.")
    return problem_of(error)


def install(app: FastAPI) -> None:
    """Registers the handler."""
    for kind in (400, MemoryError):
        app.add_exception_handler(kind, _answer)
