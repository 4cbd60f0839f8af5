import re
import runpy

import pytest

import rkpatch
from support import EXAMPLES, ROOT

DOCS = ROOT / "docs"


def test_generated_pages_are_current():
    for name, text in runpy.run_path(DOCS / "generate.py")["pages"]().items():
        assert (DOCS / name).read_text(encoding="utf-8") == text, "run python docs/generate.py"


def test_every_hook_is_documented_and_the_example_is_the_shipped_one():
    text = (DOCS / "plugins.md").read_text(encoding="utf-8")
    assert all(f"`{name}(" in text for name in vars(rkpatch.Registry().hook))
    assert (EXAMPLES / "softsign.py").read_text() in text


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]*\.md|)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (target or page.name)).read_text(encoding="utf-8"), re.MULTILINE
        )
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]
