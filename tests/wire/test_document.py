import pytest

from accumulator.wire.document import parse_document

TEXT = '{\n"a": "é"\n}\n'


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\nserver: x\r\n\r\n" + TEXT.encode(),
    ],
)
def test_a_document_as_people_save_it(data):
    assert parse_document(data) == {"a": "é"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b" \n", "empty"), (b"HTTP/2 200\n\n{\n,}", "line 4"), (b"[" * 100_000, "nested")],
    ids=["empty", "broken", "deep"],
)
def test_the_cause_is_named(data, cause):
    with pytest.raises(ValueError, match=cause):
        parse_document(data)
