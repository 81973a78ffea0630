"""Follows events full of markup through the console, as an admin would who may change no file."""

import sys

from browser import button, console, go, link, look, press, shows, sign_in
from playwright.sync_api import expect

url, token, markup = sys.argv[1:]

with console(url) as page:
    look(page, "sign-in")
    sign_in(page, token)
    expect(page.locator(".troubles")).to_contain_text("1 parked item")
    assert page.evaluate("document.cookie") == ""

    page.get_by_label("Find a patient or a resource").fill(" patient-1 ")
    page.keyboard.press("Enter")
    expect(page.locator(".event").last).to_contain_text('filter "catchment" drops it: it is in another catchment')
    expect(page.locator("pre").first).to_contain_text(markup)
    chips = page.locator(".event").last.locator(".chip bdi").all()
    assert [own.inner_text() for own in chips][-4:] == ["مدينة", "عمان", "منطقة", "شمال"]
    places = [own.bounding_box()["x"] for own in chips]
    assert places == sorted(places), "each value stands right of its name"
    look(page, "explain")

    press(page, link(page, "Preview a change to ahero").last)
    pattern = page.get_by_label("catchment pattern")
    expect(pattern).to_have_value("KE%Kisumu%Ahero")
    pattern.fill('["KE%Kisumu%Ahero"')
    button(page, "Preview").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid TOML")
    pattern.fill("KE%Kisumu%Ahero\nKE%Kisumu%Ahero Town")
    button(page, "Preview").click()
    expect(page.get_by_role("heading", name="1 would newly go out")).to_be_visible()
    shows(page, 'lacks the scope "configure"')
    expect(button(page, "Apply")).to_have_count(0)
    print(page.locator("#lines").inner_text())
    look(page, "read-only-preview")

    go(page, "Tail")
    expect(page.locator("#tail-state")).to_have_text("Listening.")
    tail, page = page, page.context.new_page()
    page.goto(url + "parked.html")
    expect(page.locator("tbody")).to_contain_text(markup)
    look(page, "parked")
    press(page, button(page, "Retry item 1"))
    expect(page.get_by_role("status")).to_contain_text("Item 1 went out")
    page.close()
    page = tail
    expect(page.locator("#tail")).to_contain_text(markup)
    look(page, "tail")

    go(page, "Entries")
    expect(page.locator("tbody")).to_contain_text(markup)
    look(page, "entries")
    go(page, "Marks")
    page.get_by_label("Subject or resource").fill(markup)
    page.keyboard.press("Enter")
    expect(page.locator("tbody")).to_contain_text(markup)
    look(page, "marks")
    press(page, page.locator("summary"))
    press(page, button(page, "Serve it again"))
    shows(page, "There are no marks")
    go(page, "Plugins")
    expect(page.get_by_role("row").filter(has_text="puppet")).to_contain_text("µs")
    look(page, "plugins")
    link(page, "puppet").click()
    look(page, "plugin")

    page.goto(url + "explain.html?id=patient-2")
    link(page, "Erase…").click()
    look(page, "erase")
    page.get_by_role("checkbox").check()
    button(page, "Erase for good").dblclick()
    shows(page, "Erased: 2 kept entries of 1 subject")
    shows(page, "have fetched the tombstone")

    press(page, button(page, "Sign out"))
    expect(page.get_by_label("Admin token")).to_be_visible()
