"""Keep a request's days as typed, let it end without a match, and let a webhook pause"""

from datetime import UTC, date, datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_DAY_SECONDS, _HOUR_SECONDS = 86_400, 3600


def upgrade() -> None:
    op.add_column("webhooks", sa.Column("paused_until", sa.Double(), nullable=True))
    op.add_column(
        "requests",
        sa.Column("accept_not_found", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    days = [sa.Column(name, sa.Date(), nullable=True) for name in ("received_on", "due_on")]
    for column in days:
        op.add_column("requests", column)
    times = [sa.column(name, sa.DateTime(timezone=True)) for name in ("received_at", "due_at")]
    requests = sa.table(
        "requests", sa.column("seq"), *times, *(sa.column(day.name, sa.Date()) for day in days)
    )
    connection = op.get_bind()
    for seq, received, due in connection.execute(sa.select(requests.c.seq, *times)).all():
        received_on, due_on = _days(_in_utc(received), _in_utc(due))
        own = requests.update().where(requests.c.seq == seq)
        connection.execute(own.values(received_on=received_on, due_on=due_on))


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _days(received: datetime, due: datetime) -> tuple[date, date]:
    """Returns the days that were typed into the dashboard, or else those in UTC.

    The dashboard sent the first second of one local day and the last of another, which summer time
    may have moved by an hour. A midnight is taken to lie between UTC-10 and UTC+13.
    """
    end = due + timedelta(seconds=1)
    rest = (end - received).total_seconds() % _DAY_SECONDS
    starts_a_day = received.timestamp() % (_HOUR_SECONDS / 4) == 0
    if not starts_a_day or rest not in (0, _HOUR_SECONDS, _DAY_SECONDS - _HOUR_SECONDS):
        return received.date(), due.date()
    first = (received + timedelta(hours=13)).date()
    return first, first + timedelta(round((end - received) / timedelta(days=1)) - 1)
