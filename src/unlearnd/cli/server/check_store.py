"""`unlearnd check-store`: compares a whole store with its database."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select

from unlearnd.cli.terminal import ExitCode, line, print_json
from unlearnd.core.catch_up import catch_up
from unlearnd.core.erasure import erasing, inventory, strays
from unlearnd.core.erasure.inventory import WITHOUT_A_BACKUP, Finding
from unlearnd.settings import Settings
from unlearnd.store import Store, catalog, tombstones
from unlearnd.store.artifacts.errors import CHANGED, MISSING
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import Baseline

_DESTROYABLE = "The next purge destroys it, and so does --destroy-unknown."


def check(
    settings: Settings,
    *,
    discard_baselines: bool,
    as_json: bool,
    destroy_unknown: bool = False,
    restore_from: Sequence[Path] = (),
) -> ExitCode:
    """Reads every stored file, and prints those that are damaged, unknown or have no digest."""
    store = Store.open(settings)
    store.database.check_schema()
    store.artifacts.check()
    restored = [key for download in restore_from for key in store.artifacts.restore_from(download)]
    catch_up(store)
    with store.database.read() as session:
        items = list(inventory.everything(session))
    findings = list(inventory.inspect(store.artifacts, items))
    destroyed = _destroy_unknown(store) if destroy_unknown else []
    unknown = strays.find(store)
    with store.database.read() as session:  # a running service may have purged some meanwhile
        findings = [f for f in findings if not (f.fault and tombstones.cover(session, f.file))]
        refusals = tombstones.refusals(session)
    damaged = [finding for finding in findings if finding.fault]
    unchecked = [f.file for f in findings if not f.has_digest and f.kind != "cache"]
    discarded = _discard(store, damaged) if discard_baselines else []
    damaged = [finding for finding in damaged if finding.owner not in discarded]
    intact = sum(1 for finding in findings if finding.has_digest and not finding.fault)
    if as_json:
        listed = [
            {
                "file": f.file,
                "kind": f.kind,
                "of": f.owner,
                "fault": f.fault,
                "without_a_backup": WITHOUT_A_BACKUP[f.kind],
            }
            for f in damaged
        ]
        print_json(
            {
                "intact": intact,
                "damaged": listed,
                "without_digest": unchecked,
                "restored": restored,
                "discarded": discarded,
                "unknown": [{"file": stray.key, "spared": stray.spared} for stray in unknown],
                "destroyed": destroyed,
                "not_deleted": refusals,
            }
        )
    else:
        notes = [
            *(f"{s.key} is unknown to the database. {s.spared or _DESTROYABLE}" for s in unknown),
            *refusals,
            *(f"Restored {key}." for key in restored),
            *(f"Discarded {key}." for key in (*discarded, *destroyed)),
        ]
        _print(intact, damaged, unchecked, notes)
    is_sound = not refusals and all(finding.kind == "cache" for finding in damaged)
    return ExitCode.OK if is_sound else ExitCode.ERROR


def _print(intact: int, damaged: list[Finding], unchecked: list[str], notes: list[str]) -> None:
    for found in damaged:
        way_back = WITHOUT_A_BACKUP[found.kind]
        if found.kind != "cache":
            way_back = f"restore it from a backup. Without one, {way_back}"
        line(f"{found.file} ({found.kind} of {found.owner}) {found.fault}: {way_back}.")
    for note in notes:
        line(note)
    if unchecked:
        names = Counter(file.rpartition("/")[2] for file in unchecked)
        counts = ", ".join(f"{count} {name}" for name, count in sorted(names.items()))
        line(
            f"An earlier release stored these without a digest, so a swap would not show: {counts}"
        )
    line(f"{intact} files are intact, and {len(damaged)} are damaged or missing.", "bold")


def _destroy_unknown(store: Store) -> list[str]:
    keys = [stray.key for stray in strays.find(store) if stray.spared in (None, strays.SHARED)]
    with store.database.write() as session:
        keys = strays.discard(session, keys)
    tombstones.destroy_due(store)
    return keys


def _discard(store: Store, damaged: list[Finding]) -> list[str]:
    ids = {f.owner for f in damaged if f.kind == "baseline" and f.fault in (CHANGED, MISSING)}
    for id in ids:
        with store.database.write() as session:
            if baseline := session.scalar(select(Baseline).filter_by(id=id)):
                catalog.hold(session, baseline.project_id, alone=True)
                audit_log.record(session, audit_log.SERVICE, "baseline.discarded", baseline)
                erasing.erase_baseline(session, baseline)
    tombstones.destroy_due(store)
    return sorted(ids)
