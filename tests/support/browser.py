"""Headless Chromium, kept off the network, and a dashboard user who notes all that goes wrong."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.backing import Missing, program

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_PATIENCE_MS = 90_000
# What a script or the service may let slip, and no reader should see.
_SLIPS = re.compile(
    r"\b(NaN|undefined|null|curl)\b|\[object |(GET|POST|PATCH|DELETE) /"
    r"|\w\": |\b[a-z]+_[0-9a-f]{20}\b"
)
_WITHOUT_CODE = """main => {
    const copy = main.cloneNode(true);
    for (const code of copy.querySelectorAll("pre, dd > code")) code.remove();
    for (const element of copy.querySelectorAll("*")) element.append(" ");
    return copy.textContent;
}"""

expect.set_options(timeout=_PATIENCE_MS)


@contextmanager
def chromium():
    try:
        executable = program("chromium")
    except Missing:
        executable = program("chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_QUIET)
        yield browser
        browser.close()


class Visitor:
    def __init__(self, browser, url, **options):
        self.url, self.requests, self.faults = url, [], []
        self.context = browser.new_context(**options)
        self.context.set_default_timeout(_PATIENCE_MS)
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.context.on("weberror", lambda error: self.faults.append(str(error.error)))
        self.context.on("dialog", self._note_dialog)
        self.context.on("console", self._note_message)
        self.page = self.context.new_page()
        self.main = self.page.locator("main")

    def _note_dialog(self, dialog):
        self.faults.append(f"a script opened a dialog: {dialog.message}")
        dialog.dismiss()

    def _note_message(self, message):
        """A breach of the content security policy is an error here. So is any refusal, sadly."""
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def sign_in(self, key, route=""):
        self.page.goto(f"{self.url}/#/{route}")
        self.fill("API key", key)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("navigation")).to_be_visible()
        return self

    def go(self, route):
        old = self.page.locator("h1").element_handle()
        self.page.evaluate("route => { location.hash = `#/${route}`; }", route)
        old.wait_for_element_state("hidden")
        expect(self.page.locator("h1")).to_be_visible()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def fill(self, label, text):
        self.field(label).fill(text)

    def fill_all(self, values):
        for label, value in values.items():
            control = self.field(label)
            is_choice = control.evaluate("control => control.tagName") == "SELECT"
            (control.select_option if is_choice else control.fill)(value)

    def is_asked(self, *texts):
        """The open dialog says this."""
        for text in texts:
            expect(self.page.get_by_role("dialog")).to_contain_text(text)

    def control(self, name):
        named = {"name": name, "exact": True}
        return self.page.get_by_role("button", **named).or_(self.page.get_by_role("link", **named))

    def press(self, name):
        self.control(name).first.click()

    def confirm(self, verb):
        self.page.get_by_role("dialog").get_by_role("button", name=verb).click()

    def sees(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def is_told(self, *texts):
        """An error says this, in the dashboard's own words."""
        alert = self.page.get_by_role("alert").last
        for text in texts:
            expect(alert).to_contain_text(text)
        expect(alert).not_to_contain_text(_SLIPS)

    def slips(self):
        """Those of the page, apart from the ids and the JSON that it offers as such."""
        shown = self.main.evaluate(_WITHOUT_CODE)
        return [found.group() for found in _SLIPS.finditer(shown)]

    def copied(self, name):
        self.context.grant_permissions(["clipboard-read", "clipboard-write"])
        self.press(name)
        self.sees("Copied")
        return self.page.evaluate("navigator.clipboard.readText()")

    def tab_to(self, control):
        control.wait_for()
        for _ in range(30):
            self.page.keyboard.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                return
        raise AssertionError("the keyboard does not reach it")

    @property
    def shown_id(self):
        return self.page.url.rpartition("/")[2]

    def download(self, name, folder):
        with self.page.expect_download() as started:
            self.press(name)
        started.value.save_as(folder / started.value.suggested_filename)
        return folder / started.value.suggested_filename

    def open_report(self):
        with self.context.expect_page() as opened:
            self.press("Open the report")
        expect(opened.value.locator("h1")).to_be_visible()
        return opened.value


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
