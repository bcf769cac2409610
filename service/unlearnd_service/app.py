"""Puts the API together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

import unlearnd
from unlearnd.settings import Settings
from unlearnd.store import Store
from unlearnd_service import problems
from unlearnd_service.access import Service
from unlearnd_service.gate import Gate
from unlearnd_service.reconciler import Ring, keep_reconciling
from unlearnd_service.routes import baselines, datasets, files, health, jobs, models, unlearn
from unlearnd_service.waiting import Watcher


def create_app(settings: Settings, store: Store, ring: Ring) -> FastAPI:
    watcher = Watcher(store.database)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks = [
            asyncio.create_task(watcher.run()),
            asyncio.create_task(keep_reconciling(store.database, ring, settings.lease_seconds)),
        ]
        yield
        for task in tasks:
            task.cancel()

    app = FastAPI(
        title="unlearnd",
        summary="Removes data from a trained classifier, and reports whether it worked.",
        version=unlearnd.__version__,
        lifespan=lifespan,
        responses=problems.DOCUMENTED,
    )
    app.state.service = Service(settings, store, ring, watcher)
    app.add_middleware(Gate, store=store, settings=settings)
    problems.install(app)
    for resource in (files, datasets, models, unlearn, jobs, baselines, health):
        app.include_router(resource.router)
    return app
