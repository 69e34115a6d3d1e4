"""Methods on text that people write: slugs, HTML, and the bounds of words and sentences."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from fanfold.base.declarations import Example
from fanfold.languages.bloblang.parameters import TextOrBytes, as_string, method, one_of
from fanfold.languages.bloblang.values import to_text

Segmentation = str
one_of("Segmentation", ("grapheme", "word", "sentence"))

_LANGUAGES = {
    "bg bgr": "х=h щ=sht ъ=a ь=y ю=yu я=ya й=y",  # noqa: RUF001
    "cs ces": "&=a @=zavinac",
    "de deu": "&=und @=an ä=ae ö=oe ü=ue",
    "en eng": "&=and @=at",
    "es spa": "&=y @=en",
    "fi fin": "&=ja @=at",
    "fr fra": "&=et @=arobase",
    "gr el ell": "&=kai",
    "hu hun": "",
    "id idn ind": "&=dan",
    "it ita": "&=e @=chiocciola",
    "kz kk kaz": "&=jane ә=a ғ=g қ=q ң=n ө=o ұ=u",
    "nb nob nn nno": "&=og @=at ø=oe å=aa",
    "nl nld": "&=en @=at",
    "pl pol": "&=i @=na",
    "pt prt pt-br br bra por": "&=e @=em",
    "ro rou": "&=si",
    "sl slv": "&=in đ=dz",
    "sv swe": "&=och @=snabel-a",
    "tr tur": "&=ve @=et",
}
"""What each language writes for a character, where that is not its usual spelling in ASCII."""
_HIDDEN_ELEMENTS = frozenset({"iframe", "noembed", "noframes", "noscript", "object", "title"})
_NEVER_KEPT = frozenset({"script", "style"})


@lru_cache(64)
def _spellings(language: str) -> dict[int, str]:
    pairs = next((pairs for names, pairs in _LANGUAGES.items() if language in names.split()), _LANGUAGES["en eng"])
    return {ord(pair[0]): pair[2:] for pair in [*pairs.split(), '"=', "'=", "\u2019="]}


@lru_cache(4096)
def _in_ascii(character: str) -> str:
    """Each Chinese character is a word of its own. An emoji is left out."""
    from anyascii import anyascii

    spelled: str = anyascii(character)
    if spelled.startswith(":") and len(spelled) > 1:
        return ""
    return spelled + " " if "\u3400" <= character <= "\u9fff" else spelled.replace("'", "")


@method("slug", Example('["Zoë & Co.".slug(), "Tür & Tor".slug("de")]', ["zoe-and-co", "tuer-und-tor"]))
def slug(subject: str, lang: str = "en") -> str:
    """The text in small ASCII letters, with hyphens between its words, for a URL."""
    text = re.sub(r"[^\0-\x7f]", lambda found: _in_ascii(found[0]), subject.lower().translate(_spellings(lang.lower())))
    return re.sub("[^a-z0-9_]+", "-", text.lower()).strip("-_")


@method("strip_html", Example('"<p>a <b id=1>b</b><script>c</script></p>".strip_html(["b"])', "a <b>b</b>"))
def strip_html(subject: TextOrBytes, preserve: list[Any] | None = None) -> TextOrBytes:
    """HTML without its tags, scripts and styles. The elements in `preserve` stay, without their attributes."""
    import nh3

    kept = {as_string(name, "`preserve` of `strip_html`").lower() for name in preserve or ()} - _NEVER_KEPT
    hidden = {*_HIDDEN_ELEMENTS, *_NEVER_KEPT} - kept
    text = nh3.clean(to_text(subject), tags=kept, clean_content_tags=hidden, attributes={"*": set()}, link_rel=None)
    text = text.replace("'", "&#39;").replace('"', "&#34;").replace("&nbsp;", "\u00a0")  # As Bento spells them.
    return text.encode() if isinstance(subject, bytes) else text


@method("unicode_segments", Example('"Go on. Stop!".unicode_segments("sentence")', ["Go on. ", "Stop!"]))
def unicode_segments(subject: str, segmentation_type: Segmentation) -> list[Any]:
    """The text cut by Unicode's rules into each `grapheme`, `word` or `sentence`. Spaces and punctuation are kept."""
    import unicode_segmentation_rs as segmentation

    if segmentation_type == "sentence":
        return list(_with_gaps(subject, segmentation.unicode_sentences(subject)))
    return (
        segmentation.split_word_bounds(subject)
        if segmentation_type == "word"
        else segmentation.graphemes(subject, True)
    )


def _with_gaps(text: str, sentences: list[str]) -> Iterator[str]:
    """The library leaves out the sentences that have no letter or digit, such as empty lines."""
    end = 0
    for sentence in sentences:
        start = text.index(sentence, end)
        yield from text[end:start].splitlines(keepends=True)
        yield sentence
        end = start + len(sentence)
    yield from text[end:].splitlines(keepends=True)
