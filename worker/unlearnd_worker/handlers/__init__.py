"""Maps each kind of job to its handler.

A handler reads what the job needs, has the child compute, and returns the function that publishes
the result. It changes nothing itself, so an attempt may die at any point.
"""

from collections.abc import Callable
from pkgutil import resolve_name

from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_worker.attempt import Attempt, Publish

HANDLERS: dict[JobKind, Callable[[Attempt], Publish]] = {
    kind: resolve_name(f"{__name__}.{kind.handler}") for kind in JobKind
}
