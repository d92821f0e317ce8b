"""The page, in a real browser, in a wide window and in a phone's."""

import pickle
import re
import shutil
import tarfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import gpus
from support.small_models import parse, weights

import tenfuse
from tenfuse.cli import main
from tenfuse.report import Report, timed
from tenfuse.report.figures import Boundary, Launch, Placement
from tenfuse.report.limits import Limits
from tenfuse.report.text import format_bytes

pytestmark = pytest.mark.slow

MARKUP = "</title></pre></script><img src=x onerror=\"document.title='run'\"> & 'é'"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(params=[1280, 390])
def show(request, browser, tmp_path):
    """Open a page. It must fit the window, fetch nothing else, and draw no complaint."""
    page = browser.new_page(viewport={"width": request.param, "height": 800})
    requests, complaints = set(), []
    page.on("request", lambda request: requests.add(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    path = tmp_path / "shown.html"

    def open_page(shown, fragment=""):
        path.write_text(shown if isinstance(shown, str) else shown.to_html(), encoding="utf-8")
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    widths = page.evaluate("[document.documentElement.scrollWidth, innerWidth]")
    page.close()
    assert (requests, complaints, widths) == ({path.as_uri()}, [], [request.param] * 2)


def chain(count, name="layer", ops=4):
    """Launches of three kernels, each of which reads the one before. The peak is at launch 2."""
    between = range(count - 1)
    buffers = [Placement(f"{name}{n}", n % 2 * 2048, 1024 << n % 2, n, n + 1) for n in between]
    buffers.append(Placement("scratch of k2", 1024, 512, 2, 2, scratch=True))
    launches = [
        Launch(
            f"k{n % 3}",
            [f"{name}{n}/op{k}" for k in range(ops)],
            ["Add"] * ops,
            scratch_bytes=256 * (n == 2),
            traffic_bytes=2_000_000 * (1 + n % 3),
            flops=80_000_000,
            notes=[name],
            tiles=7,
            live_bytes=sum(x.size for x in buffers if x.first <= n <= x.last),
        )
        for n in range(count)
    ]
    return Report(
        shapes={name: [2, 3]},
        threads=2,
        workspace_bytes=4096,
        lower_bound_bytes=3584,
        traffic_bytes=sum(x.traffic_bytes for x in launches),
        flops=sum(x.flops for x in launches),
        kernels=launches,
        boundaries=[
            Boundary(n, n + 1, launches[n].ops[-1], launches[n + 1].ops[0], f"reason {n}.")
            for n in between
        ],
        buffers=buffers,
        _code={f"k{n}": f"/* {name} */\nvoid k{n}(void) {{}}" for n in range(3)},
        _name=f"{name}.onnx",
    )


def profiled():
    return replace(timed(chain(4), [0.001, 0.010, 0.004, 0.001]), _limits=Limits(2, 100, 8))


@cache
def deep_model():
    """It has 300 launches, and names as long as an exporter's."""
    nodes = "".join(
        f" p{n} = MatMul(x{n}, w) t{n} = Tanh(p{n}) x{n + 1} = Add(t{n}, x0)" for n in range(100)
    )
    model = parse(f"deep (float[n, 8] x0) => (float[n, 8] x100) {{{nodes} }}", w=weights(8, 8))
    for number, node in enumerate(model.graph.node):
        node.name = f"/encoder/layer.{number // 3}/attention/output/dense/{node.op_type}"
    return tenfuse.compile(model, fusion="none", threads=2)


def rows(page, table):
    """The text of each cell that is not hidden."""
    return page.locator(f".{table} tbody tr:not([hidden])").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    )


def column(page, table, number):
    return [row[number] for row in rows(page, table)]


def in_sight(locator):
    """Whether its corner is what the window shows there: not scrolled away, and not covered."""
    return locator.evaluate(
        """element => {
            const box = element.getClientRects()[0];
            return element.contains(document.elementFromPoint(box.x + 2, box.y + 4));
        }"""
    )


def click_step(page, step, steps):
    plan = page.locator("#plan")
    plan.click(position={"x": plan.bounding_box()["width"] * (step + 0.5) / steps, "y": 40})


def test_it_opens_with_the_name_the_costliest_kernel_and_the_peak(show):
    page = show(profiled())
    assert page.title() == "layer.onnx: layer[2, 3] on 2 threads"
    assert rows(page, "kernels") == [
        ["k1", "62.5%", "10.000 ms", "8.0 8% of limit", "0.4 5% of limit", "1", "4 Add"],
        ["k2", "25.0%", "4.000 ms", "20.0 20% of limit", "1.5 19% of limit", "1", "4 Add"],
        ["k0", "12.5%", "2.000 ms", "80.0 80% of limit", "2.0 25% of limit", "2", "4 Add"],
    ]
    peak = page.locator("dl div", has_text="Memory peak")
    assert peak.inner_text().splitlines()[1:] == ["3.5 KiB", "at launch 2"]
    assert all(map(in_sight, (page.locator("h1"), peak, page.get_by_text("62.5%"))))
    text = page.locator("body").inner_text()
    assert "The lower bound is the most bytes alive" in text and "Traffic counts" in text


def test_without_times_the_kernels_go_by_their_work(show):
    page = show(chain(3))
    assert rows(page, "kernels")[0][:3] == ["k2", "33.3%", "50.0%"]
    assert "--profile" in page.locator("#kernels").inner_text()
    assert not re.search(r"\bms\b|GFLOP/s", page.locator("body").inner_text())


def test_tables_sort_by_value_with_mouse_or_keyboard(show):
    page = show(profiled())
    time = page.locator(".launches th", has_text="Time")
    time.click()
    assert column(page, "launches", 0) == ["1", "2", "0", "3"]
    time.get_by_role("button").press("Enter")
    assert column(page, "launches", 4) == ["1.000 ms", "1.000 ms", "4.000 ms", "10.000 ms"]
    assert time.get_attribute("aria-sort") == "ascending"
    page.locator(".kernels th", has_text="Kernel").click()
    assert column(page, "kernels", 0) == ["k0", "k1", "k2"]
    page.locator(".buffers th", has_text="Offset").click()
    assert column(page, "buffers", 3) == ["2,048", "1,024", "0"]


def test_rectangles_show_lifetime_and_offset_under_the_bound(show):
    page = show(chain(4))
    low, high, later, _ = (x.bounding_box() for x in page.locator("rect").all())
    bound = page.locator("line.bound").bounding_box()
    floor, kibibyte = low["y"] + low["height"], low["height"]
    assert (high["height"], floor - high["y"]) == pytest.approx((2 * kibibyte, 4 * kibibyte), abs=2)
    assert floor - bound["y"] == pytest.approx(3.5 * kibibyte, abs=2)
    assert high["x"] - low["x"] == pytest.approx(low["width"] / 2, abs=1)
    assert (later["x"], later["y"]) == pytest.approx((low["x"] + low["width"], low["y"]), abs=1)


def test_the_curve_has_the_bytes_alive_and_marks_only_the_peak(show):
    page = show(chain(4))
    scratch = page.locator(".scratch rect").bounding_box()
    peak = page.locator("path.peak").bounding_box()
    assert (peak["x"], peak["width"]) == pytest.approx((scratch["x"], scratch["width"]), abs=1)
    heights = page.locator("path.alive").evaluate(
        """path => [12, 37, 62, 87].map(x => [...Array(100).keys()]
            .filter(y => path.isPointInFill(new DOMPoint(x, y + 0.5))).length)"""
    )
    expected = np.array([1024, 3072, 3584, 1024]) / 3584 * peak["height"]
    assert heights == pytest.approx(expected, abs=1)


def test_choosing_a_launch_lists_its_buffers(show):
    page = show(chain(4))
    assert rows(page, "buffers") == [
        ["layer1", "2 KiB", "2,048", "2,048", "1", "2"],
        ["layer2", "1 KiB", "1,024", "0", "2", "3"],
        ["scratch of k2 for all threads", "512 B", "512", "1,024", "2", "2"],
    ]
    assert page.locator(".launches th").all_inner_texts()[5] == "Scratch of one thread"
    assert column(page, "launches", 5)[2] == "256 B"
    click_step(page, 3, 4)
    assert column(page, "buffers", 0) == ["layer2"]
    page.get_by_label("Alive at launch").fill("1")
    assert page.locator("#alive").inner_text() == "3 KiB in 2 buffers"
    page.locator("#launch-0").get_by_role("link", name="1 KiB").click()
    assert column(page, "buffers", 0) == ["layer0"] and in_sight(page.locator("#step"))


def test_links_lead_from_a_buffer_to_its_launch_to_the_code_and_back(show):
    page = show(profiled())
    page.locator(".buffers tr", has_text="layer2").get_by_role("link", name="2").click()
    row = page.locator("tr:target")
    assert "4.000 ms" in row.inner_text()
    assert not page.locator("#kernel-k2 pre").is_visible()
    row.get_by_text("k2").click()
    assert "void k2(void)" in page.locator("#kernel-k2").inner_text()
    assert "2.000 ms" in page.locator("#kernel-k0 summary").inner_text()
    page.locator("#kernel-k2").get_by_role("link", name="#2").click()
    assert in_sight(page.locator("#launch-2"))
    page.locator(".kernels tr", has_text="k0").get_by_role("link", name="2").click()
    assert column(page, "launches", 0) == ["0", "3"]
    page.go_back()
    assert len(rows(page, "launches")) == 4


def test_an_address_opens_its_kernel(show):
    page = show(chain(40), "#kernel-k1")
    assert in_sight(page.locator("#kernel-k1 pre"))
    page.goto(page.url.replace("#kernel-k1", "#kernel-k2"))
    assert page.locator("#kernel-k2 pre").is_visible()


def test_names_stay_text(show):
    page = show(chain(3, MARKUP))
    page.get_by_label("filter").fill("<img src=x")
    assert page.locator("img").count() == 0
    assert page.locator("mark").first.text_content() == "<img src=x"
    places = "h1", "li", ".why span", "pre", ".kernel small", ".buffer title", ".buffers td"
    for place in places:
        assert MARKUP in page.locator(place).first.text_content()
    assert page.title().startswith(MARKUP)


def test_one_of_2000_operators_is_found_with_the_reasons_on_both_sides(show):
    page = show(chain(500))
    page.keyboard.press("Tab")
    page.keyboard.insert_text("  LAYER437/op2 ")
    ((number, _, _, why, *_),) = rows(page, "launches")
    assert number == "437" and "from #436 reason 436." in why and "to #438 reason 437." in why
    assert page.locator("#matches").inner_text() == "1 operator in 1 launch"
    assert page.locator("mark").inner_text() == "layer437/op2"
    assert in_sight(page.locator("#launch-437"))
    page.locator("#launch-437").get_by_text("#436").click()
    assert column(page, "launches", 0) == ["436", "437"]


def test_a_search_is_literal_and_stays_within_one_name(show):
    page = show(chain(12))
    counts = dict.fromkeys(["op0layer1", "op0 Add", "Addlayer", "k1layer", ".", "(", "\\"], 0)
    for wanted, count in (counts | {"layer1": 3, "k1": 4, "add": 12, " ": 12}).items():
        page.get_by_label("filter").fill(wanted)
        assert len(rows(page, "launches")) == count, wanted
    assert page.locator("mark").count() == 0 and page.locator("#matches").inner_text() == ""


def test_a_search_survives_back(show):
    page = show(chain(12))
    page.get_by_label("filter").fill("layer7/")
    page.locator("#launch-7").get_by_text("k1").click()
    page.goto("about:blank")
    for _ in range(2):
        page.go_back()
        assert page.get_by_label("filter").input_value() == "layer7/"
        assert column(page, "launches", 0) == ["7"]


def test_a_model_of_hundreds_of_launches_stays_short_and_legible(show):
    report = deep_model()._timed_report({"x0": weights(16, 8)})
    page = show(report)
    assert len(rows(page, "launches")) == 300
    assert page.evaluate("document.documentElement.scrollHeight") < 2800
    heights = "texts => texts.map(text => text.getBoundingClientRect().height)"
    assert min(page.locator("figure text").evaluate_all(heights)) >= 11
    click_step(page, 290, 300)
    alive = [x for x in report.buffers if x.first <= 290 <= x.last and x.size]
    assert sorted(column(page, "buffers", 3)) == sorted(f"{x.offset:,}" for x in alive)
    assert (
        page.locator("#alive").inner_text().startswith(format_bytes(report.kernels[290].live_bytes))
    )
    page.get_by_label("filter").fill("layer.77/attention/output/dense/Tanh")
    assert column(page, "launches", 0) == ["232"]
    assert page.locator("#launch-232 li").bounding_box()["width"] > 200


def test_the_many_readers_of_one_result_are_folded_away(show):
    boundaries = [Boundary(0, n, "mask", f"reader{n}", "why") for n in range(29, 0, -1)]
    page = show(replace(chain(30), boundaries=boundaries))
    why = page.locator("#launch-0 .why")
    assert re.findall(r"#\d+|\d+ more", why.inner_text()) == ["#1", "#2", "27 more"]
    why.get_by_text("27 more").click()
    assert "reader29" in why.inner_text()


def test_control_flow_is_named_and_a_kernel_in_a_loop_has_no_rates(show):
    graph = """g (float[4] x) => (float[4] y, int64[1, k] places) {
        e = Exp(x)
        y = Loop(count, "", e) <body = b(int64 i, bool c, float[4] a) => (bool c, float[4] z) {
            z = Sin(a) }>
        t = Tanh(y)  places = NonZero(t) }"""
    report = tenfuse.compile(parse(graph, count=np.array(5000))).explain()
    page = show(timed(report, [1e-9] * len(report.kernels)))
    text = page.locator("body").inner_text()
    assert report.control[0] in text and "Nothing fuses across" in text
    assert f"plans the workspace from launch {report.planned_at_run_time_from}" in text
    rates = {row[0]: row[4] for row in rows(page, "kernels")}
    kernel = {x.op_kinds[0]: x.name for x in report.kernels if x.ops}
    assert [bool(rates[kernel[kind]]) for kind in ("Exp", "Sin", "Tanh")] == [True, False, True]
    assert rates[report.kernels[-1].name] == ""


@pytest.mark.gpu
def test_a_gpu_report_speaks_of_work_groups(show):
    graph = "g (float[n, 64] x) => (float[n, 5] y) { s = Softmax(x) y = MatMul(s, w) }"
    model = tenfuse.compile(parse(graph, w=weights(64)), target=gpus.ready("opencl"), fusion="none")
    page = show(model._timed_report({"x": weights(40, 64)}))
    assert "on opencl" in page.locator("h1").inner_text()
    assert "Scratch of one work-group" in page.locator(".launches th").all_inner_texts()
    assert "thread" not in page.locator("#memory").inner_text()
    page.locator(".kernels a").first.click()
    assert "__kernel" in page.locator(".kernel[open] pre").inner_text()


def test_a_model_that_needs_no_workspace(show):
    page = show(tenfuse.compile(parse("g (float[n] x) => (float[n] y) { y = Exp(x) }")).explain())
    assert "No buffer needs any bytes" in page.locator("#memory").inner_text()
    page.get_by_label("filter").fill("exp")
    page.locator("#launch-0").get_by_role("link", name="0 B").click()
    assert page.locator("#matches").inner_text() == "1 operator in 1 launch"


def test_a_released_report_has_no_bytes_alive_and_still_shows_its_peak(show):
    with tarfile.open(Path(__file__).parents[1] / "model" / "objects1.tar.xz") as tar:
        launch = pickle.load(tar.extractfile("report")).kernels[0]
    unknown = {"live_bytes": launch.live_bytes, "tiles": launch.tiles}
    page = show(replace(chain(4), kernels=[replace(x, **unknown) for x in chain(4).kernels]))
    assert page.get_by_label("Alive at launch").input_value() == "2"
    assert column(page, "launches", 4) == [""] * 4


@pytest.mark.parametrize("start", [10, -(10**17)])
def test_pack_draws_its_plan_and_lists_the_buffers_of_a_step(show, tmp_path, start):
    problem, drawn = tmp_path / "problem.csv", tmp_path / "plan.html"
    buffers = [(b"<b>\xff", 0, 2, 8), (b"b", 1, 3, 4), (b"c", 2, 4, 6), (b"d", 1, 2, 0)]
    lines = (b"%s,%d,%d,%d\n" % (x, start + a, start + b, size) for x, a, b, size in buffers)
    problem.write_bytes(b"id,lower,upper,size\n" + b"".join(lines))
    assert main(["pack", str(problem), "--html", str(drawn)]) == 0
    page = show(drawn.read_text(encoding="utf-8"))
    hints = page.locator(".buffer title").all_text_contents()
    assert [hint.split("\n")[0] for hint in hints] == ["<b>\\udcff", "b", "c"]
    assert f"from step {start + 1} to {start + 2}" in hints[1]
    assert "lower bound 12 B" in page.locator("#plan").text_content()
    assert [row[:2] for row in rows(page, "buffers")] == [["<b>\\udcff", "8 B"], ["b", "4 B"]]
    click_step(page, 3, 4)
    assert column(page, "buffers", 0) == ["c"]
    assert page.locator("#alive").inner_text() == "6 B in 1 buffer"
