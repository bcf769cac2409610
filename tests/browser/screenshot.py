"""Makes the pictures of docs/reference/dashboard.md: `python -m tests.browser.screenshot`."""

import io
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from PIL import Image

from tests.support.browser import Visitor, chromium
from tests.support.demo import kept_demo
from tests.support.own_project import OwnProject
from tests.support.server import Server

PICTURE = Path(__file__).parents[2] / "docs/reference/dashboard.png"
_GAP = 14


def _picture(png):
    return Image.open(io.BytesIO(png)).convert("RGB")


def _save_side_by_side(left, right, path):
    both = Image.new("RGB", (left.width + _GAP + right.width, left.height), "#c5ccd6")
    both.paste(left, (0, 0))
    both.paste(right, (left.width + _GAP, 0))
    both.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def draw(browser, url, key, path):
    """The demo's deletion in the dashboard, beside the plots of its report."""
    window = {"width": 1000, "height": 990}
    visitor = Visitor(browser, url, viewport=window, locale="en-GB").sign_in(key, "models")
    visitor.press("digits")
    visitor.press("Deletion DEMO-1")
    report = visitor.open_report()
    job = _picture(visitor.page.screenshot())
    report.set_viewport_size({"width": 740, "height": window["height"]})
    report.get_by_text("Entropy: how sure").evaluate("title => title.scrollIntoView()")
    report.evaluate("scrollBy(0, -14)")
    plots = _picture(report.screenshot())
    visitor.context.close()
    _save_side_by_side(job, plots, path)
    return visitor.faults


def draw_requests(browser, url, project, path):
    """A few requests by deadline, beside a new one."""
    project.add_uploaded_twin(
        project.add_model(project.add_dataset("cards", rows=120), "fraud"), "churn"
    )
    project.add_model(name="credit")
    tickets = [("p25", 26), ("p26", 21), ("p1", 33), ("p 27", 25), ("p2", 9)]
    for n, (person, age) in enumerate(tickets):
        received = (datetime.now(UTC) - timedelta(age)).isoformat()
        project.request(subjects=[person], reference=f"DSR-229{n}", received_at=received)
    visitor = Visitor(browser, url, viewport={"width": 900, "height": 860}, locale="en-GB")
    visitor.sign_in(project.key.secret).sees("Waiting")
    waiting = _picture(visitor.page.screenshot())
    visitor.press("New request")
    visitor.fill("Subject ids", "p7, p8, p31, P9, p1O")
    visitor.sees("3 of 5 people matched")
    _save_side_by_side(waiting, _picture(visitor.page.screenshot()), path)
    visitor.context.close()
    return visitor.faults


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        with kept_demo(folder) as demo:
            faults = draw(browser, demo.url, demo.key, PICTURE)
        with (
            Server(Path(folder, "service")) as server,
            OwnProject(server, "screenshot", Path(folder)) as project,
        ):
            faults += draw_requests(browser, server.url, project, PICTURE.with_stem("requests"))
    sys.exit("\n".join(faults) or None)
