"""Opens the console in Chromium. With FEEDWEIR_TEST_SCREENSHOTS, each look leaves pictures in that folder."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)
AXE = Path(os.environ["FEEDWEIR_TEST_NODE_MODULES"], "axe-core/axe.min.js").read_text()
PHONE, DESK = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
# Gives each word or number in a table that is broken over two lines, though it is short.
BROKEN_WORDS = """() => {
    const broken = [];
    for (const cell of document.querySelectorAll("table.cards td")) {
        const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
        for (let node; (node = texts.nextNode()); ) {
            if (node.parentElement.closest(".long, .note")) continue;
            for (const word of node.data.matchAll(/[A-Za-z0-9,]+/g)) {
                const range = new Range();
                range.setStart(node, word.index);
                range.setEnd(node, word.index + word[0].length);
                if (range.getClientRects().length > 1) broken.push(word[0]);
            }
        }
    }
    return broken;
}"""


@contextmanager
def console(url, has_script=True):
    """Gives a page, and fails at the end if that has run other people's text or asked anyone else."""
    faults, own = [], url.split("/admin/")[0] + "/admin/"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(viewport=DESK).new_page()
        page.set_default_timeout(120_000)
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        if not has_script:
            # The accessibility checker needs scripts, so only the console's own is kept out.
            page.route("**/console.js", lambda route: route.abort())
        page.goto(url)
        yield page
    assert not faults, faults


def sign_in(page, token):
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def look(page, name):
    """On a phone and on a desk, nothing sticks out, nothing is inaccessible, and no event has added an element."""
    page.wait_for_load_state()
    page.evaluate(AXE)
    for device, size, colours in (("phone", PHONE, "dark"), ("desk", DESK, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=colours)
        if folder := os.environ.get("FEEDWEIR_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{device}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], (name, device)
        violations = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")["violations"]
        assert not violations, (name, device, [(own["id"], own["nodes"][0]["html"]) for own in violations])
    assert not page.evaluate(BROKEN_WORDS), (name, page.evaluate(BROKEN_WORDS))
    expect(page.locator("main img, main script")).to_have_count(0)


def press(page, control):
    """With the keyboard alone."""
    expect(control).to_be_visible()
    handle = control.element_handle()
    for _ in range(150):
        page.keyboard.press("Tab")
        if handle.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab does not reach {control}")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def go(page, title):
    link(page.get_by_role("navigation", name="Pages"), title).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(title)


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)
