"""Uses the console as an admin would. With FEEDWEIR_TEST_SCREENSHOTS, it leaves pictures in that folder."""

import os
import shutil
import sys

from playwright.sync_api import expect, sync_playwright

url, token, markup = sys.argv[1:]
expect.set_options(timeout=30_000)
faults = []


def look(page, name):
    """On a desk and on a phone, nothing sticks out, and no event has added an element."""
    for device, width in (("phone", 360), ("desk", 1280)):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (
            name,
            device,
        )
        if folder := os.environ.get("FEEDWEIR_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{device}.png", full_page=True)
    expect(page.locator("main img, main script")).to_have_count(0)


def press(page, control):
    """With the keyboard alone."""
    expect(control).to_be_visible()
    for _ in range(100):
        page.keyboard.press("Tab")
        if control.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab does not reach {control}")


def go(page, title):
    press(
        page,
        page.get_by_role("navigation", name="Pages").get_by_role("link", name=title),
    )
    expect(page.get_by_role("heading", level=1)).to_have_text(title)


with sync_playwright() as playwright:
    page = playwright.chromium.launch(
        executable_path=shutil.which("chromium")
    ).new_page()
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on(
        "request",
        lambda request: request.url.startswith(url) or faults.append(request.url),
    )
    page.on(
        "console",
        lambda line: (
            "Content Security Policy" in line.text and faults.append(line.text)
        ),
    )

    page.goto(url)
    look(page, "sign-in")
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator(".troubles")).to_contain_text("1 parked item")
    expect(page.locator("[data-counter='route:main']")).to_have_text("0")
    assert page.evaluate("document.cookie") == ""
    press(page, page.get_by_role("button", name="Pause sink archive"))
    expect(page.locator(".troubles li").first).to_contain_text("sink archive paused")
    look(page, "overview")
    press(page, page.get_by_role("button", name="Resume sink archive"))
    expect(page.locator(".troubles li")).to_have_count(1)

    go(page, "Explain")
    page.get_by_label("Subject or resource").fill("patient-1")
    page.keyboard.press("Enter")
    expect(page.locator(".event").last).to_contain_text(
        'filter "catchment" drops it: it is in another catchment'
    )
    expect(page.locator(".event").last).to_contain_text(
        "catchment = KE%Kisumu%Ahero Town"
    )
    expect(page.locator("pre").first).to_contain_text(markup)
    look(page, "explain")

    press(page, page.get_by_role("link", name="Preview a change to ahero").last)
    settings = page.get_by_label("Settings of catchment")
    expect(settings).to_have_value('pattern = "KE%Kisumu%Ahero"\n')
    settings.fill('pattern = ["KE%Kisumu%Ahero"')
    press(page, page.get_by_role("button", name="Preview"))
    expect(page.get_by_role("alert")).to_contain_text("not valid TOML")
    settings.fill('pattern = ["KE%Kisumu%Ahero", "KE%Kisumu%Ahero Town"]')
    press(page, page.get_by_role("button", name="Preview"))
    expect(page.get_by_role("heading", name="1 would newly go out")).to_be_visible()
    print(page.locator("#lines").inner_text())
    look(page, "preview")
    page.get_by_role("checkbox", name="puppet").check()
    press(page, page.get_by_role("button", name="Preview"))
    expect(page.locator("#lines")).to_contain_text('filters = ["catchment", "puppet"]')

    go(page, "Parked")
    expect(page.locator("tbody")).to_contain_text(markup)
    look(page, "parked")
    press(page, page.get_by_role("button", name="Retry item 1"))
    expect(page.get_by_role("status")).to_contain_text("Item 1")

    go(page, "Entries")
    expect(page.locator("tbody")).to_contain_text(markup)
    look(page, "entries")
    go(page, "Marks")
    page.get_by_label("Subject or resource").fill(markup)
    page.keyboard.press("Enter")
    expect(page.locator("tbody")).to_contain_text(markup)
    look(page, "marks")
    press(page, page.locator("summary"))
    press(page, page.get_by_role("button", name="Serve it again"))
    expect(page.locator("main")).to_contain_text("There are no marks")
    go(page, "Plugins")
    expect(page.get_by_role("row").filter(has_text="puppet")).to_contain_text("µs")
    look(page, "plugins")

    press(page, page.get_by_role("button", name="Sign out"))
    expect(page.get_by_label("Admin token")).to_be_visible()

assert not faults, faults
