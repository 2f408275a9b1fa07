import html
import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from support.workspace import parse

HOSTILE = "</script><img src=x onerror=\"document.title='run'\">&\x1b[2J{{data}}"

# Drives the page as a reader would, and leaves what it saw in the document.
PROBE = """<script>
const seen = { images: document.images.length, peak: byId("peak").textContent };
seen.dynamic = byId("dynamic").textContent;
const box = byId("map").getBoundingClientRect();
const region = profile.regions[profile.peak[0].region];
zoomTo(region);
const [left, top_, width, height] = rectangleOf(region, mapAxes());
const at = { clientX: box.left + left + width / 2, clientY: box.top + top_ + height / 2 };
byId("map").dispatchEvent(new PointerEvent("pointermove", at));
seen.tooltip = byId("tooltip").textContent;
byId("reset").click();
const before = view.x1 - view.x0;
byId("map").dispatchEvent(new WheelEvent("wheel", { ...at, deltaY: -200 }));
seen.zoomed = view.x1 - view.x0 < before;
byId("search").value = "V1999";
byId("search").dispatchEvent(new Event("input"));
seen.matches = byId("matches").querySelector("h2").textContent;
byId("profile").selectedIndex = 0;
byId("profile").dispatchEvent(new Event("change"));
seen.figures = byId("figures").textContent;
append(document.body, "output", JSON.stringify(seen));
</script>"""


def hostile_plan(ws, length):
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(length))
    model = parse(f"(float[n] x) => (float[] y) {{ v0 = Exp(x) {chain} y = NonZero(v{length}) }}")
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = model.graph.node[1].name = (
        HOSTILE
    )
    return ws.plan(model, "--profile n=64 --profile n=4096", run=False)


def test_names_stay_text_in_json_svg_and_on_the_terminal(ws):
    assert HOSTILE in hostile_plan(ws, 3)
    text = ws.cli("inspect", ws.output).stdout
    assert "\x1b" not in text
    assert "\\x1b[2J" in text
    ws.cli("report", ws.output, "-o", "plan.svg")
    titles = ElementTree.parse(ws.folder / "plan.svg").findall(".//{*}title")
    assert titles[0].text == HOSTILE.replace("\x1b", "\\x1b") + ", 16.00 KiB"


@pytest.mark.skipif(
    not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium"
)
def test_page_works_in_a_browser_with_20000_tensors(ws):
    hostile_plan(ws, 20_000)
    page = ws.folder / "plan.html"
    ws.cli("report", ws.output, "-o", page)
    page.write_text(page.read_text().replace("</body>", PROBE + "</body>"))
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={ws.folder}/browser",
    ]
    dom = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    seen = json.loads(html.unescape(dom.rpartition("<output>")[2].partition("</output>")[0]))
    assert (seen["images"], seen["zoomed"], seen["matches"]) == (0, True, "11 matching")
    assert "</script><img" in seen["peak"]
    assert "float32[4096], 16 KiB at offset" in seen["tooltip"]
    assert "(NonZero) gives a shape that depends on the data (1)" in seen["dynamic"]
    assert "Arena512 B" in seen["figures"]
