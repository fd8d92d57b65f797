"""The scoreboard in Chromium. Needs playwright, and `chromium` on the PATH."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from onnxforge.cli.repeat_command import RepeatCommand
from onnxforge.cli.scoreboard import as_html
from onnxforge.suite.results import CaseScore, RuntimeScore, SuiteResult

MARKUP = '</script><!--<img src=x onerror="window.ran=1"><b>&amp;</b> $style ${data}'
COUNT = 6000
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


def runtime(name, status_of):
    cases = [
        CaseScore(
            f"ops/case_{number}",
            status_of(number),
            message=f"{name} on number-{number}-",
            operators=(f"Op{number % 200}",),
            dtypes=("float32", "int64") if number % 3 == 0 else ("float32",),
            opset=9 + number % 2,
        )
        for number in range(COUNT)
    ]
    odd = (MARKUP + "x" * 200,)
    cases.append(CaseScore(odd[0], "error", message=MARKUP * 20, operators=odd, dtypes=odd))
    return RuntimeScore(name, "1.0", tuple(cases))


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    runtimes = (
        runtime("sound", lambda number: "pass"),
        runtime("young", lambda number: "wrong" if number % 200 == 77 else "pass"),
        runtime("narrow", lambda number: "pass" if number % 3 else "unsupported"),
        runtime(MARKUP, lambda number: "crash" if number == 5 else "pass"),
    )
    repeat = RepeatCommand({each.name: ["--runtime", each.name] for each in runtimes})
    path = tmp_path_factory.mktemp("page") / "board.html"
    path.write_text(as_html(SuiteResult(runtimes, problems=(MARKUP,)), repeat), "utf-8")
    return path


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, board):
    """The page, which must request nothing and raise no error."""
    page = browser.new_page(offline=True)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(board.as_uri())
    yield page
    page.close()
    assert (requests, errors) == ([board.as_uri()], [])


def view(page, name):
    page.locator("#views").get_by_text(name).click()


def test_runtimes_stand_side_by_side(page):
    expect(page.locator(".card").nth(1)).to_contain_text("99.4% of 6,001 pass")
    worst = page.locator(".group").first
    expect(worst.locator("th, td")).to_have_text(["Op77", "30/30", "0/30", "20/30", "30/30"])
    view(page, "Dtype")
    int64 = page.locator(".group", has_text="int64").locator("td")
    expect(int64).to_have_text(["2000/2000", "1990/2000", "0/2000", "2000/2000"])
    view(page, "Opset")
    page.select_option("#order", "name")
    expect(page.locator(".group th")).to_have_text(["opset 9", "opset 10", "(unknown)"])


def test_a_click_gives_the_message_and_the_command(page):
    page.locator(".group").first.click()
    expect(page.locator(".case")).to_have_count(30)
    page.get_by_text("ops/case_77", exact=True).click()
    young = page.locator("dialog section").nth(1).locator("pre")
    expect(young).to_have_text(
        ["young on number-77-", "onnxforge test ops/case_77 --runtime young"]
    )
    page.keyboard.press("Escape")
    page.locator(".group button").first.press("Enter")
    expect(page.locator(".case")).to_have_count(0)


def test_filters_and_search(page):
    view(page, "Case")
    expect(page.locator(".case")).to_have_count(250)
    page.get_by_text("Show more").click()
    expect(page.locator(".case")).to_have_count(500)
    page.fill("#search", "NUMBER-4321- float32")
    expect(page.locator(".case th")).to_have_text(["ops/case_4321"])
    page.select_option("#status", "failing")
    expect(page.locator("#shown")).to_have_text("No case matches.")
    page.fill("#search", "")
    expect(page.locator("#shown")).to_contain_text("32 of 6,001")
    page.select_option("#runtime", "1")
    expect(page.locator("#shown")).to_contain_text("31 of 6,001")
    page.select_option("#status", "differing")
    expect(page.locator("#shown")).to_contain_text("2,021 of 6,001")
    page.get_by_text("1 crash").click()
    expect(page.locator(".case th")).to_have_text(["ops/case_5"])


def open_the_odd_case(page):
    page.locator(".group", has_text="onerror").click()
    page.locator(".case").click()


def test_markup_stays_text(page):
    open_the_odd_case(page)
    expect(page.locator("#case-name")).to_contain_text(MARKUP)
    expect(page.locator(".message").first).to_have_text(MARKUP * 20)
    expect(page.locator(".gap")).to_have_text(MARKUP)
    expect(page.locator("img, b")).to_have_count(0)
    assert page.evaluate("window.ran") is None


@pytest.mark.parametrize("width", [320, 880])
def test_nothing_overflows_a_narrow_window(page, width):
    page.set_viewport_size({"width": width, "height": 640})
    open_the_odd_case(page)
    for selector in ("html", "dialog"):
        assert page.locator(selector).evaluate("box => box.scrollWidth <= box.clientWidth")
