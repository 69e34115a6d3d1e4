from hypothesis import given
from hypothesis import strategies as st

from fanfold.base.text_index import TextIndex


@given(st.sets(st.text("abé", min_size=3, max_size=6)), st.text("abé"))
def test_it_finds_what_a_plain_search_does(texts, data):
    index = TextIndex(3)
    for text in texts:
        index.add(text)
    assert index.found_in(data.encode()) == {text for text in texts if text in data}


def test_past_its_budget_it_forgets_the_oldest():
    index = TextIndex(3, most_bytes=10_000)
    for number in range(1000):
        index.add(f"<{number}>")
    assert index.found_in(b"<0> <500> <975> <999>") == {"<975>", "<999>"}
