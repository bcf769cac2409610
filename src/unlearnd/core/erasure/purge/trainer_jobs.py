"""Takes the purged people out of the jobs that have run a trainer's command."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from unlearnd.core.erasure.purge.plan import PurgePlan
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.store.db.tables import Job
from unlearnd.store.queue import jobs


def clear(session: Session, plan: PurgePlan) -> None:
    """Erases the project's logs, and restarts the jobs that may be replaying the old rows.

    No redaction would do, since a command may print anything of any dataset that it has replayed.
    """
    ledger = Ledger(session)
    datasets = {cut.dataset for cut in plan.choice.cuts}
    running = select(Job).filter_by(project_id=plan.project_id, status="running")
    for job in session.scalars(running.where(Job.trainer.is_not(None))).all():
        ancestors = (a for v in ledger.versions(str(job.model_id)) for a in ledger.ancestors(v))
        if any(ancestor.model.dataset in datasets for ancestor in ancestors):
            jobs.start_over(session, [job])
    logged = update(Job).filter_by(project_id=plan.project_id).where(Job.log.is_not(None))
    session.execute(logged.values(log=None), execution_options={"synchronize_session": False})
