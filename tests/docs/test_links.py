import re

import pytest

from tests.docs.pages import PAGES, ROOT, read_page


def remove_code_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", remove_code_blocks(path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_link_targets_exist(name):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", remove_code_blocks(read_page(name))):
        path = PAGES[name].parent / target if target else PAGES[name]
        assert path.exists(), f"{name} links to the missing file {target}"
        assert not anchor or anchor in list_anchors(path), f"{name} links to the missing heading {target}#{anchor}"


@pytest.mark.parametrize("name", [name for name in PAGES if name != "CHANGELOG.md"])
def test_source_paths_exist(name):
    paths = re.findall(
        r"`((?:benchmarks|cl|examples|experts|neuronet|tests|trajectory|\.ci)/[\w./-]*)`", read_page(name)
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []
