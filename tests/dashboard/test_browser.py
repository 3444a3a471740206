"""The page in real headless Chromium."""

import shlex

import pytest

from pitasks import Session
from tests.dashboard.parts import HOSTILE, chromium, stuck_result, when_running
from tests.parts import until

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, dash):
    """Also checks that no script failed, that the page's policy blocked nothing, and that it asked no other server."""
    faults, requests = [], []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(dash.url)
        sees(page, "Sessions")
        yield page
    assert faults == []
    assert all(url.startswith(f"http://127.0.0.1:{dash.port}/") for url in requests)


def sees(page, text, within="body"):
    until(lambda: text in "".join(page.locator(within).all_inner_texts()), text)


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")


def test_a_task_appears_its_log_is_followed_and_it_is_killed_by_user(page, session):
    task = session.run("echo one; read -r word; echo $word; seq 300; sleep 600", name="slow job", stdin=True)
    page.locator(".tasks").get_by_role("link", name="slow job").click()
    sees(page, "one", within=".log")
    task.input("two\n")
    sees(page, "one\ntwo\n1\n", within=".log")
    sees(page, "300", within=".log")
    assert page.locator(".log").evaluate("log => log.scrollTop") > 1000

    page.get_by_role("button", name="Kill slow job").click()
    page.get_by_role("button", name="Cancel").click()
    assert task.details().state.stop is None
    page.get_by_role("button", name="Kill slow job").click()
    page.get_by_role("button", name="Kill task").click()
    sees(page, "Killed by user", within=".headline")
    assert task.wait(30).output.startswith("Killed by user\none\ntwo\n")


def test_a_log_holds_still_once_the_reader_has_scrolled_up(page, dash, session):
    task = session.run("seq 300; cat", stdin=True)
    page.goto(f"{dash.url}#task/{task.id}")
    sees(page, "300", within=".log")
    page.locator(".log").evaluate("log => log.scrollTo(0, 40)")
    task.input("later\n")
    sees(page, "later", within=".log")
    assert page.locator(".log").evaluate("log => log.scrollTop") == 40


def test_markup_in_names_and_output_shows_as_text(page, worker):
    with Session(HOSTILE + "/#?&+%", name=HOSTILE) as session:
        session.schedules.add("true", every="1h", name=HOSTILE)
        stuck_result(session, "uncertain", HOSTILE, name=HOSTILE)
        session.run(f"echo {shlex.quote(HOSTILE)}; sleep 600", name=HOSTILE + "2")

        def shows_it_in(*places):
            for place in places:
                sees(page, HOSTILE, within=place)
            assert page.locator("img:not(.brand img)").count() == 0
            assert page.evaluate("window.hacked") is None

        shows_it_in(".tasks", ".session h3", "[aria-label=Relay]", "[aria-label=Schedules]")
        page.locator(".session h3 a").click()
        sees(page, "← Overview")
        page.get_by_role("link", name=HOSTILE + "2").click()
        shows_it_in("h1", ".facts", ".log")
        page.get_by_role("button", name="Kill").click()
        shows_it_in("dialog")


def test_it_works_by_keyboard_and_keeps_the_focus_through_refreshes(page, session):
    task = when_running(session.run("sleep 600", name="wanted"))
    session.run("sleep 600", name="other")
    sees(page, "other", within=".tasks")
    page.keyboard.type("/want")
    until(lambda: page.locator(".tasks li").count() == 1)
    for _ in range(3):
        page.keyboard.press("Tab")
    assert focused(page) == "Kill wanted"

    session.run("sleep 600", name="wanted too")
    sees(page, "wanted too", within=".tasks")
    assert focused(page) == "Kill wanted"
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    assert task.wait(30).kill_origin == "user"

    page.locator(".tasks").get_by_role("link", name="wanted too").press("Enter")
    sees(page, "wanted too", within="h1")
    page.keyboard.press("Escape")
    assert page.get_by_role("searchbox").input_value() == "want"


def test_messages_are_resent_and_dismissed(page, session):
    again, given_up = (stuck_result(session, "uncertain", name=name) for name in ("again", "given up"))
    sees(page, "2 uncertain messages")
    messages = page.locator("[aria-label=Relay] li")
    messages.filter(has_text="given up").get_by_role("button", name="Dismiss").click()
    page.get_by_role("button", name="Dismiss message").click()
    until(lambda: given_up.result().status == "terminal")
    messages.filter(has_text="again").get_by_role("button", name="Resend").click()
    sees(page, "No message is held or uncertain")
    message = next(session.messages(timeout=30))
    assert (message.task_id, message.state, message.drops) == (again.id, "waiting", 0)


def test_it_says_when_the_broker_or_its_own_server_is_away(page, dash, server):
    server.kill()
    sees(page, "The broker is away", within="[role=alert]")
    server.start()
    page.locator("[role=alert]").wait_for(state="hidden")
    dash.process.kill()
    sees(page, "does not answer", within="[role=alert]")


def test_it_follows_the_colour_scheme_and_fits_a_phone(page, session):
    task = session.run("printf '%0500d' 0; sleep 600", name="x" * 200)
    sees(page, "xxx", within=".tasks")
    brightness = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        brightness[scheme] = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")
    assert brightness["dark"] < 60 < 200 < brightness["light"]
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.evaluate("id => location.hash = `task/${id}`", task.id)
    sees(page, "000", within=".log")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
