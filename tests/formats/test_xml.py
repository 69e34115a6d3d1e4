import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import cut

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.formats.xml import BadElement, ElementReader, parse_xml
from fanfold.formats.xml_writing import write_xml

SIZES = [1, 7, 1 << 16]


def elements(text, size=1 << 16, path=("c", "b")):
    blocks = ElementReader(path).read(cut(text.encode() if isinstance(text, str) else text, size))
    return [value for block in blocks for value in block]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("<a/>", ""),
        ("<a>\n x \u00a0\n</a>", "x \u00a0"),
        ('<a n="1"/>', {"-n": "1"}),
        ('<a n="1">x</a>', {"-n": "1", "#text": "x"}),
        ("<a><b>1</b><c/><b>2</b><b>3</b></a>", {"b": ["1", "2", "3"], "c": ""}),
        ("<a>one <b>two</b> three</a>", {"#text": "one three", "b": "two"}),
        ("<a>x<![CDATA[<&>]]><!-- no -->y<?no?></a>", "x<&>y"),
        ('<p:a xmlns:p="u" p:n="1" n="2"><p:b/></p:a>', {"-p": "u", "-n": ["1", "2"], "b": ""}),
        ("<a>&lt;&#90;&#x5a;</a>", "<ZZ"),
        ("<a>R&D &ndash; <![CDATA[&]]>&amp;</a>", "R&D &ndash; &&"),
        ("<a n=99 on u='x?a&b'><b m=1/></a>", {"-n": "99", "-on": "on", "-u": "x?a&b", "b": {"-m": "1"}}),
        ('<!DOCTYPE a SYSTEM "a.dtd">\n<a n="M&uuml;ller">&uuml;</a>', {"-n": "M&uuml;ller", "#text": "&uuml;"}),
        ('<!DOCTYPE a [<!ATTLIST a n CDATA "1">]><a/>', ""),
        ('\n <?xml version="1.0" encoding="Shift_JIS"?><a>茶</a>\n<!-- end -->', "茶"),
    ],
)
def test_the_shape_of_an_element(text, value):
    assert parse_xml(text) == {"a": value}


@pytest.mark.parametrize(
    ("declared", "codec", "text"),
    [
        ("Shift_JIS", "cp932", "お茶①"),
        ("windows-31j", "cp932", "お茶"),
        ("EUC-JP", "euc-jp", "お茶"),
        ("GB2312", "gbk", "联通"),
        ("ISO-8859-1", "cp1252", "“Zoë”"),
        ("UTF-16", "utf-16", "Zoë"),
        ("UTF-16", "utf-16-be", "Zoë"),
        ("UTF-16", "utf-8", "Zoë"),
        ("UTF-32", "utf-32", "Zoë"),
        ("ISO-8859-1", "utf-8-sig", "Zoë"),
    ],
)
def test_bytes_are_decoded_as_they_declare(declared, codec, text):
    assert parse_xml(f"<?xml version='1.0' encoding='{declared}'?><a>{text}</a>".encode(codec)) == {"a": text}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "no element found"),
        (b"plain text", "syntax error on line 1"),
        (b"<a>\n<b></a>", "mismatched tag on line 2"),
        (b"<a><b>x", "truncated on line 1"),
        (b"<a/><a/>", "more than one root"),
        (b"<a>Zo\xeb</a>", "not UTF-8"),
        (b"<?xml version='1.0' encoding='nope'?><a/>", "unknown encoding `nope`"),
        (b'<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', "declares the entity `e`"),
        (b'<!DOCTYPE a [<!ENTITY % e SYSTEM "other.dtd">%e;]><a/>', "declares the entity `e`"),
        pytest.param(b"<a>" * 999 + b"</a>" * 999, "nesting depth limit", id="deep"),
    ],
)
def test_what_is_not_one_sound_document_is_refused(text, message):
    with pytest.raises(ItemError, match=message):
        parse_xml(text)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "bad",
    [
        "<x:b><t></x:b>",
        "<x:b>\n\x0b<x:b/><!-- </x:b> --><x:b>1</x:b></x:b>",
        '<x:b n="1" n="2"/>',
        '<x:b n="1>text</x:b>',
        "<x:b>1 < 2</x:b>",
    ],
)
def test_a_bad_element_costs_only_itself(bad, size):
    first, found, third, again, last = elements(f"<x:c>\n<b>1</b>\n{bad}\n<b n=2>&</b>\n{bad}<b>3</b></x:c>", size)
    assert (first, third, last) == ("1", {"-n": "2", "#text": "&"}, "3")
    assert (found.text, found.line, again.line) == (bad.encode(), 3, 5 + bad.count("\n"))


@pytest.mark.parametrize("rest", ["& </c>", "</x>", "<s n=1/></c>", "</c>text"])
def test_an_error_outside_the_elements_ends_the_reading(rest):
    found = []
    with pytest.raises(ItemError, match="not valid XML"):
        for block in ElementReader(("c", "b")).read([f'<c><b n=">"/>{rest}'.encode()]):
            found += block
    assert found == [{"-n": ">"}]


@pytest.mark.parametrize("size", SIZES)
def test_documents_may_follow_one_another(size):
    document = '<?xml version="1.0"?>\n<!DOCTYPE c SYSTEM "c.dtd">\n<c><s><b>0</b></s><b>é&x;</b></c>\n'
    assert elements(document * 2, size) == ["é&x;"] * 2
    with pytest.raises(ItemError, match="different encodings"):
        elements(document + '<?xml version="1.0" encoding="latin1"?><c/>', size)


def test_a_document_that_is_cut_anywhere_is_an_error():
    whole = '<c><b n="é">1</b><!-- x --><b><![CDATA[2]]>&amp;</b><b n=3/></c>'.encode()
    assert not any(type(value) is BadElement for value in elements(whole))
    for length in range(len(whole)):
        with pytest.raises(ItemError):
            elements(whole[:length], 5)


def test_only_an_element_that_is_read_counts_against_the_record_size(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1000)
    assert elements(f"<c><s>{'x' * 5000}</s>{'<b>1</b>' * 500}</c>", 100) == ["1"] * 500
    with pytest.raises(ItemError, match="record size"):
        elements(f"<c><b>{'x' * 5000}</b></c>", 100)


TEXTS = st.text("a<>&\"' \r\n\t]é", min_size=1).map(lambda text: f"x{text}x")
VALUES = st.recursive(
    TEXTS,
    lambda inner: st.fixed_dictionaries(
        {"-n": TEXTS}, optional={"#text": TEXTS, "b": inner, "c": st.lists(inner, min_size=2, max_size=3)}
    ),
    max_leaves=6,
)


@given(VALUES, st.sampled_from([None, "", "\t"]))
def test_what_is_written_reads_back(value, indent):
    assert parse_xml(write_xml("a", value, indent, str)) == {"a": value}


@pytest.mark.parametrize(
    ("value", "message"),
    [({"a b": 1}, "cannot be the name"), ({"-n": [1]}, "must hold text"), ("\x00", r"U\+0000")],
)
def test_what_xml_cannot_hold_is_refused(value, message):
    with pytest.raises(ItemError, match=message):
        write_xml("a", value, None, str)
