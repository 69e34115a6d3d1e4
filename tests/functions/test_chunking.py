import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfold.functions.chunking import Chunker, count_bytes, count_graphemes

TEXTS = st.lists(st.sampled_from(["a", "word", "é", "👩‍👩‍👧", " ", "\n", "\n\n", "\r\n", ". ", "\n# ", "```"])).map(
    "".join
)
MEASURES = st.sampled_from([None, count_bytes, count_graphemes])
SEPARATORS = st.sampled_from([("\n\n", "\n", " ", ""), (". ",), ("\n# ", " "), ()])


@given(TEXTS, st.integers(4, 30), SEPARATORS, MEASURES, st.booleans())
def test_without_an_overlap_nothing_but_white_space_is_lost(text, size, separators, measure, at_headings):
    rest = text
    for chunk in Chunker(size, 0, separators, measure, at_headings).chunks(text):
        skipped, found, rest = rest.partition(chunk)
        assert found.strip() and not skipped.strip() and (measure or len)(chunk) <= size
    assert not rest.strip()


@given(st.lists(st.integers(0, 12), max_size=60), st.integers(16, 60), st.integers(0, 15), MEASURES)
def test_with_an_overlap_every_word_is_whole_and_in_order(lengths, size, overlap, measure):
    words = [f"{number}{'x' * length}" for number, length in enumerate(lengths)]
    chunks = Chunker(size, overlap, measure=measure).chunks(" ".join(words))
    assert list(dict.fromkeys(word for chunk in chunks for word in chunk.split())) == words
    assert all(len(chunk) <= size for chunk in chunks)


@pytest.mark.parametrize(
    ("chunker", "text", "chunks"),
    [
        (Chunker(12), "one two\n\nthree four five", ["one two\n\n", "three four ", "five"]),
        (Chunker(14), "a\r\n\r\nb\r\nc\r\ndefgh", ["a\r\n\r\n", "b\r\nc\r\ndefgh"]),
        (Chunker(11, 4), "one two six ten red", ["one two six", "six ten red"]),
        (Chunker(4, 1), "abcdefg", ["abcd", "defg"]),
        (Chunker(9, 0, (". ",)), "One. Two. Three", ["One. Two.", " Three"]),
        (Chunker(9, 0, ("\n# ",)), "# A\nb\n# C\nd", ["# A\nb\n", "# C\nd"]),
        (Chunker(1, measure=count_graphemes), "👩‍👩‍👧é", ["👩‍👩‍👧", "é"]),
        (Chunker(9), " \n ", []),
        (Chunker(2), "a      b", ["a ", "b"]),
        (
            Chunker(99, at_headings=True),
            "# A\n## B\ntext\n```\n# code\n```\n## C\nmore",
            ["# A\n## B\ntext\n```\n# code\n```\n", "## C\nmore"],
        ),
    ],
)
def test_where_it_cuts(chunker, text, chunks):
    assert chunker.chunks(text) == chunks
