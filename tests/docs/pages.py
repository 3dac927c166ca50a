"""The Markdown pages of the user documentation."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))}


def read_page(name):
    return PAGES[name].read_text(encoding="utf-8")
