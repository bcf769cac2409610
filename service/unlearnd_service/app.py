"""Assembles the FastAPI application."""

import asyncio
import pkgutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

from fastapi import FastAPI
from starlette.types import Lifespan

import unlearnd
from unlearnd.settings import Settings
from unlearnd.store import Store
from unlearnd.store.queue.jobs import Notify
from unlearnd_service import routes
from unlearnd_service.access import Service
from unlearnd_service.background.deliveries import Courier
from unlearnd_service.background.reconciler import Reconciler
from unlearnd_service.background.waiting import Watcher
from unlearnd_service.http import excess, idempotency, openapi, problems
from unlearnd_service.http.gate import Gate
from unlearnd_service.http.helpers.pool import Helpers
from unlearnd_service.http.observer import Observer
from unlearnd_service.http.triage import Triage


class _Api(FastAPI):
    _completed: dict[str, Any] | None = None

    def openapi(self) -> dict[str, Any]:
        """Returns the completed OpenAPI document, which is built once."""
        self._completed = self._completed or openapi.complete(super().openapi())
        return self._completed


def create_app(
    settings: Settings, store: Store, notify: Notify, first_key: str | None = None
) -> FastAPI:
    """Builds the API with its routes, middleware and background tasks.

    `first_key` becomes the admin key of the default project.
    """
    service = Service.of(settings, store, notify, Watcher(store.database), first_key)
    helpers = Helpers(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks = [
            asyncio.create_task(service.watcher.run()),
            asyncio.create_task(Reconciler(service).run()),
            asyncio.create_task(Courier(service).run()),
        ]
        yield
        for task in tasks:
            task.cancel()
        helpers.stop()

    app = routed_app(service, lifespan)
    app.add_middleware(Triage, service=service, helpers=helpers)
    app.add_middleware(Gate, service=service)
    app.add_middleware(Observer, traffic=service.traffic)
    return app


def routed_app(service: Service, lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    """Builds the routes alone, which expect a request that has passed the gate."""
    app = _Api(
        title="unlearnd",
        summary="Removes data from a trained classifier, and reports whether it worked.",
        version=unlearnd.__version__,
        lifespan=lifespan,
        responses=problems.DOCUMENTED,
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    problems.install(app)
    excess.install(app)
    app.add_exception_handler(idempotency.Replay, idempotency.answer)
    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(import_module(f"{routes.__name__}.{module.name}").router)
    app.include_router(openapi.router)
    return app
