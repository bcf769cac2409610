"""Makes docs/dashboard.png from the demo: `python -m tests.browser.screenshot`."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.support.browser import Visitor, chromium
from tests.support.demo import kept_demo

PICTURE = Path(__file__).parents[2] / "docs/dashboard.png"
_GAP = 14


def _picture(png):
    return Image.open(io.BytesIO(png)).convert("RGB")


def draw(browser, url, key, path):
    """The demo's deletion in the dashboard, beside the plots of its report."""
    window = {"width": 1000, "height": 990}
    visitor = Visitor(browser, url, viewport=window, locale="en-GB").sign_in(key)
    visitor.press("digits")
    visitor.press("Deletion DEMO-1")
    report = visitor.open_report()
    job = _picture(visitor.page.screenshot())
    report.set_viewport_size({"width": 740, "height": window["height"]})
    report.get_by_text("Entropy: how sure").evaluate("title => title.scrollIntoView()")
    report.evaluate("scrollBy(0, -14)")
    plots = _picture(report.screenshot())
    visitor.context.close()

    both = Image.new("RGB", (job.width + _GAP + plots.width, job.height), "#c5ccd6")
    both.paste(job, (0, 0))
    both.paste(plots, (job.width + _GAP, 0))
    both.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE).save(
        path, optimize=True
    )
    return visitor.faults


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, kept_demo(folder) as demo, chromium() as browser:
        sys.exit("\n".join(draw(browser, demo.url, demo.key, PICTURE)) or None)
