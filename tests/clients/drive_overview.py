"""Watches the overview of many routes while events come, and pauses one."""

import sys

from browser import DESK, PHONE, button, console, link, look, shows, sign_in
from playwright.sync_api import expect

url, token = sys.argv[1:]
PLACES = "[...document.querySelectorAll('main button, main h2, .footer')].map((own) => JSON.stringify(own.getBoundingClientRect()))"


def next_figures(page):
    """Waits until the page has taken in another answer."""
    for _ in range(2):
        page.wait_for_event("requestfinished", lambda request: request.resource_type == "fetch")


with console(url) as page:
    sign_in(page, token)
    expect(page.locator(".troubles li")).to_have_count(1)
    expect(page.locator(".troubles a")).to_contain_text("60 routes 60 parked items")
    assert page.evaluate("document.documentElement.scrollHeight") <= DESK["height"]
    look(page, "many-routes")

    page.set_viewport_size(PHONE)
    page.get_by_label("Find a source, route or output").fill("r4")
    page.keyboard.press("Enter")
    switch = page.locator("tr[id='route:r45'] button")
    switch.scroll_into_view_if_needed()
    before, box = page.evaluate(PLACES), switch.bounding_box()
    page.mouse.move(box["x"] + 9, box["y"] + 9)
    page.mouse.down()
    next_figures(page)
    page.mouse.up()
    expect(switch).to_have_text("Resume")
    expect(page.locator(".troubles")).to_contain_text("route r45 paused")

    lag = page.locator("tr[id='route:r45'] td.figure:not(.wide)")
    expect(lag).not_to_have_text("0")
    lag.select_text()
    selected = page.evaluate("String(getSelection())")
    expect(page.locator("#live-notice")).to_contain_text("selected")
    assert page.evaluate("String(getSelection())") == selected
    page.evaluate("getSelection().removeAllRanges()")
    expect(lag).not_to_have_text(selected)
    assert page.evaluate(PLACES) == before

    switch.press("Enter")
    expect(switch).to_have_text("Pause")
    expect(page.locator(".troubles .gone")).to_contain_text("route r45 paused")
    next_figures(page)
    expect(switch).to_be_focused()
    assert page.evaluate(PLACES) == before

    page.context.set_offline(True)
    expect(page.locator("#live-notice")).to_contain_text("These figures are old")
    page.context.set_offline(False)
    link(page, "1 thing needs attention").click()
    shows(page, "r59")
    look(page, "attention")
    page.goto(url + "routes.html")
    expect(button(page, "Pause route r45")).to_be_visible()
