"""Every snippet in the manual is run, or is part of a file that the tests build and run."""

import os
import re
import subprocess
import sys

import pytest
from support.workspace import MEMPLAN, ROOT

pytestmark = pytest.mark.in_process

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_work_and_links_lead_somewhere(ws, page):
    (ws.folder / "models").symlink_to(ROOT / "models")
    environment = {
        **os.environ,
        "PATH": f"{MEMPLAN.parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "tools/python"),
    }
    for text in snippets(page, "json"):
        (ws.folder / "engine.json").write_text(text)
    for language, interpreter in (("sh", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        for text in snippets(page, language):
            subprocess.run([*interpreter, text], cwd=ws.folder, env=environment, check=True)
    sources = ROOT.glob("tools/examples/*")
    compiled = squeezed("".join(path.read_text() for path in sources))
    for text in snippets(page, "cpp") + snippets(page, "c"):
        assert squeezed(text) in compiled, text
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
