import json
import re

import click
import pytest
from support.manual import FENCE, PAGES, ROOT, Block, Reader, blocks_of
from support.models import KEY

REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links_of(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"``.*?``|`[^`\n]*`", "", prose_of(page)))
    for path, _, anchor in (target.partition("#") for target in targets if "://" not in target):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def reader(request, tmp_path, models, monkeypatch):
    """A page that asks a language model gets one that can tell the topic of a support ticket."""
    models.answer = lambda prompt, times: json.dumps({"topic": "billing" if "invoice" in prompt else "bug"})
    monkeypatch.setenv("OPENAI_BASE_URL", models.address)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    reader = Reader(tmp_path, is_empty="recipes/" in request.node.name)
    with reader.shell:
        yield reader


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks_of(page))], ids=name_of)
def test_the_examples_do_what_the_page_says(page, reader):
    for block in blocks_of(page):
        reader.follow(block)


@pytest.mark.parametrize(
    "block",
    [
        Block("console", "$ echo one\ntwo\n", None),
        Block("console", "$ echo one; echo two\none\n", None),
        Block("sh", "fanfold run flow.yaml --no-such-option\n", None),
        Block("python", "print(1)\n", "2\n"),
        Block("yaml", "pipeline: {processors: [{maping: root = 1}]}\n", None),
    ],
)
def test_a_wrong_example_is_noticed(block, reader):
    with pytest.raises((AssertionError, click.UsageError)):
        reader.follow(block)


@pytest.mark.parametrize("page", PAGES + REFERENCE, ids=name_of)
def test_every_link_leads_somewhere(page):
    links = set(links_of(page))
    assert [path for path, _ in links if not path.exists()] == []
    anchors = {path: anchors_of(path) for path in {path for path, anchor in links if anchor}}
    assert [(path, anchor) for path, anchor in links if anchor and anchor not in anchors[path]] == []


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/**/*.md")) <= {path for path, _ in links_of(ROOT / "README.md")}


def test_nothing_tells_users_to_install_by_a_name_that_is_not_ours():
    by_name = re.compile(r"pip install '?fanfold(?!(\[[\w,]+\])? @)")
    assert [path for path in [*PAGES, *ROOT.glob("src/**/*.py")] if by_name.search(path.read_text("utf-8"))] == []
