"""The pages in Chromium, with real clicks, keys and touches."""

import json
import os
import shutil

from playwright.sync_api import expect, sync_playwright
from support import FIXTURES, Case, xprof

JOB = FIXTURES / "built-gpu.xplane.pb"
MARKUP = FIXTURES / "built-markup.xplane.pb"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
MS = 1e9


class Browser(Case):
    @classmethod
    def setUpClass(cls):
        playwright = cls.enterClassContext(sync_playwright())
        # Chromium refuses to start its sandbox as root.
        options = {"executable_path": shutil.which("chromium"), "chromium_sandbox": os.geteuid() != 0}
        cls.browser = cls.enterClassContext(playwright.chromium.launch(**options))

    def show(self, path, **options):
        """Opens a page, which must raise no error and ask for nothing but itself."""
        context = self.browser.new_context(**{"viewport": {"width": 1400, "height": 900}, **options})
        page = self.enterContext(context).new_page()
        faults = []
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.split("#")[0] == path.as_uri() or faults.append(request.url))
        self.addCleanup(self.assertEqual, faults, [])
        page.goto(path.as_uri())
        return page

    def open(self, *args, **options):
        path = self.folder / "page.html"
        xprof(*args, "-o", path)
        return self.show(path, **options)

    def pinch(self, page, target):
        """Spreads two fingers to three times their distance."""
        target.scroll_into_view_if_needed()
        box = target.bounding_box()
        session = page.context.new_cdp_session(page)
        for kind, reach in ("touchStart", 30), ("touchMove", 50), ("touchMove", 70), ("touchMove", 90):
            middle = box["x"] + box["width"] / 2
            points = [{"x": middle + side * reach, "y": box["y"] + 60, "id": side + 1} for side in (-1, 1)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def view(page):
    return page.evaluate("[timeline.view.start, timeline.view.end]")


def length(page):
    start, end = view(page)
    return end - start


class Report(Browser):
    def test_a_step_opens_in_the_timeline_and_its_op_has_a_launch_and_details(self):
        page = self.open("export", JOB)
        page.locator(".bar").nth(2).click()
        start, end = view(page)
        self.assertAlmostEqual((start + end) / 2 / MS, 2.85, places=2)
        self.assertAlmostEqual((end - start) / MS, 1.7, delta=0.1)
        canvas = page.locator("canvas")
        width = canvas.bounding_box()["width"]
        canvas.click(position={"x": (3.1 * MS - start) / (end - start) * width, "y": 50})
        expect(page.locator(".chosen")).to_contain_text("40.0 µs earlier, by py_xla_execute")
        for words in "custom-call.1", "bf16[4096,4096], bf16[4096,4096]", "model/train.py:12", "__cublas$gemm", "137 G":
            expect(page.locator("#details")).to_contain_text(words)
        page.keyboard.press("Escape")
        expect(page.locator("#details")).to_be_hidden()

    def test_the_timeline_zooms_pans_and_searches(self):
        page = self.open("export", JOB)
        canvas = page.locator("canvas")
        whole = length(page)
        canvas.hover()
        page.keyboard.down("Control")
        page.mouse.wheel(0, -100)
        page.keyboard.up("Control")
        page.wait_for_function(f"timeline.view.end - timeline.view.start < {0.9 * whole}")
        before = view(page)
        canvas.drag_to(canvas, source_position={"x": 600, "y": 10}, target_position={"x": 500, "y": 10})
        self.assertGreater(view(page)[0], before[0])
        canvas.press("w")
        self.assertAlmostEqual(length(page) * 1.5 / (before[1] - before[0]), 1)
        canvas.press("ArrowRight")
        expect(page.locator(".chosen")).to_contain_text("GPU:0")
        page.get_by_label("Search the timeline").fill("%all-reduce-start")
        expect(page.locator("#timeline [role=status]")).to_contain_text("of 8, 920 µs in all")

    def test_the_timeline_opens_on_work_that_is_a_sliver_of_the_capture(self):
        trace = self.folder / "trace.json"
        event = {"ph": "X", "pid": 1, "tid": 1}
        steps = [
            {**event, "name": "train", "ts": 1000 * nth, "dur": 900, "args": {"step_num": nth}} for nth in range(5)
        ]
        host = {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/host:CPU"}}
        stop = {**event, "name": "stop_trace", "ts": 5000, "dur": 1_000_000}
        trace.write_text(json.dumps({"traceEvents": [host, *steps, stop]}))
        page = self.open("export", trace)
        self.assertLess(length(page), 10 * MS)
        page.get_by_text("Whole run").click()
        self.assertGreater(length(page), 1000 * MS)

    def test_a_finding_leads_to_its_longest_wait(self):
        page = self.open("export", JOB)
        page.get_by_text("The longest wait").first.click()
        expect(page.locator(".chosen")).to_contain_text("IteratorGetNextOp::DoCompute")
        self.assertLess(length(page), 2 * MS)

    def test_the_op_table_totals_its_matches_and_sorts_naturally(self):
        page = self.open("export", FIXTURES / "jax-cpu.xplane.pb")
        expect(page.locator("#Ops th[aria-sort]")).to_have_text("Self")
        page.get_by_label("Search the ops").fill("all-reduce jax_job.py:22")
        expect(page.locator("#Ops [role=status]")).to_contain_text("1 op: 3.54 ms, 37.0%")
        page.locator("#Ops tbody tr").press("Enter")
        expect(page.locator("#details h2")).to_have_text("all-reduce.1")
        order = page.evaluate("sortRows(['a.10', 'a.2'], (name) => name, false, false)")
        self.assertEqual(order, ["a.2", "a.10"])
        page.locator("#Collectives th", has_text="Count").first.click()
        counts = page.locator("#Collectives table").first.locator("td:nth-child(4)").all_inner_texts()
        self.assertEqual(counts, sorted(counts, key=int, reverse=True))

    def test_the_keyboard_reaches_each_chart(self):
        page = self.open("export", MARKUP)
        for chart in "#step-chart", "#roofline", "#memory-chart":
            page.locator(f"{chart} svg").press("Home")
            first = page.locator(f"{chart} .readout").inner_text()
            page.keyboard.press("End")
            expect(page.locator(f"{chart} .readout")).not_to_have_text(first)
        expect(page.locator("#memory-chart .strong")).to_contain_text("peak")
        flame = page.locator(".flame")
        frames = flame.locator("div").count()
        for key in "ArrowDown", "Enter":
            flame.press(key)
        self.assertLess(flame.locator("div").count(), frames)
        flame.press("ArrowDown")
        flame.press("Enter")
        expect(page.locator("#details h2")).to_have_text("custom-call.1")
        page.locator(".path button", has_text="all").click()
        self.assertEqual(flame.locator("div").count(), frames)

    def test_a_phone_in_the_dark_can_read_and_pinch(self):
        page = self.open("export", JOB, color_scheme="dark", **PHONE)
        self.assertEqual(page.evaluate("document.documentElement.scrollWidth"), 390)
        self.assertEqual(page.evaluate("getComputedStyle(document.body).backgroundColor"), "rgb(17, 22, 28)")
        self.assertGreater(page.locator("#step-chart text").first.bounding_box()["height"], 10)
        whole = length(page)
        self.pinch(page, page.locator("canvas"))
        self.assertLess(length(page), whole / 2)
        page.locator("#roofline circle").first.tap()
        expect(page.locator("#details h2")).to_have_text("custom-call.1")

    def test_names_stay_text(self):
        page = self.open("export", MARKUP)
        page.get_by_label("Search the ops").fill("<script>")
        page.locator("#Ops tbody tr").click()
        expect(page.locator("#details h2")).to_have_text("'\"><script>x</script>")
        self.assertEqual(page.evaluate("document.scripts.length"), 2)

    def test_every_fixture_opens(self):
        for profile in [*FIXTURES.glob("*.xplane.pb"), *FIXTURES.glob("planted/quiet/*")]:
            with self.subTest(profile.name):
                expect(self.open("export", profile).locator("canvas")).to_be_visible()


class Comparisons(Browser):
    def test_an_interval_is_drawn_around_its_growth_and_a_history_has_each_run(self):
        quiet, busy = (FIXTURES / "planted" / name / "gpipe.xplane.pb.zst" for name in ("quiet", "busy"))
        page = self.open("diff", quiet, busy)
        bar, dot = (page.locator(mark).first.bounding_box() for mark in (".range", ".dot"))
        self.assertTrue(bar["x"] <= dot["x"] + dot["width"] / 2 <= bar["x"] + bar["width"] + 1)
        baseline = self.folder / "base.json"
        for run in quiet, busy:
            xprof("diff", run, "--save-baseline", baseline, "--append", "--label", "<b>x")
        expect(self.open("diff", baseline).locator(".intervals > span", has_text="<b>x")).to_have_count(2)


class Graph(Browser):
    def test_it_opens_at_the_hottest_node_and_finds_exact_and_missing_names(self):
        page = self.open("hlo-graph", FIXTURES / "jax-cpu.xplane.pb", "--merge-fusion")
        expect(page.locator(".current")).to_contain_text("all-reduce.1")
        expect(page.locator(".current")).to_be_in_viewport(ratio=1)
        self.assertAlmostEqual(page.evaluate("svg.getScreenCTM().a"), 1, places=1)
        page.get_by_label("Search").fill("%ynn_fusion")
        self.assertEqual(page.evaluate("current.name"), "ynn_fusion")
        page.locator(".current").click()
        expect(page.locator("#details")).to_contain_text("ynn_fusion = f32[")
        name = page.evaluate("data.leftOut[0]")
        page.get_by_label("Search").fill(name)
        expect(page.get_by_role("status")).to_contain_text(f"--node {name} draws it")

    def test_names_stay_text_and_a_phone_can_zoom(self):
        page = self.open("hlo-graph", MARKUP, "--module=1", **PHONE)
        width = page.evaluate("view.width")
        self.pinch(page, page.locator("svg"))
        self.assertLess(page.evaluate("view.width"), width / 2)
        page.get_by_label("Search").fill('a"b<i>\\N&')
        expect(page.get_by_role("status")).to_have_text("1 of 1")
        self.assertEqual(page.evaluate("document.scripts.length"), 2)
