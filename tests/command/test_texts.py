"""How `voxfleet speak` reads a file."""

import pytest

from voxfleet.texts import read_text
from voxfleet_gateway.tts.frontend.markup import outline
from voxfleet_shared.errors import SetupError

HTTP_EQUIV = '<meta http-equiv="Content-Type" content="text/html; charset=windows-1251">'


@pytest.fixture
def read(tmp_path):
    def read(name, data, normalize=True):
        (tmp_path / name).write_bytes(data)
        return read_text(None, tmp_path / name, normalize)

    return read


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.md", "# Café", "utf-8-sig"),
        ("a.txt", "Café", "utf-16"),
        ("a.md", 'Write `<meta charset="koi8-r">` for a café.', "utf-8"),
        ("a.HTM", "<meta charset=ISO-8859-1><p>It’s “5 €”", "cp1252"),
        ("saved", f"<!doctype html>{HTTP_EQUIV}<p>Привет", "cp1251"),
        ("a.html", "<meta charset='Shift_JIS'><p>こんにちは", "cp932"),
        ("a.html", "<meta charset=windows-1252><p>Café", "utf-8-sig"),
        ("a.html", "<meta charset=utf-16><p>Café", "utf-8"),
    ],
)
def test_a_file_is_decoded_as_a_browser_would(read, name, text, encoding):
    assert read(name, text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", b"Caf\xe9", "not UTF-8 or UTF-16"),
        ("a.html", b"<meta charset=utf-8>Caf\xe9 au lait", "not utf-8, as it declares"),
        ("a.html", b"<meta charset=elvish>Hi", "unknown charset 'elvish'"),
        ("a.md", b"word " * 20_001, "100,005 characters.*100,000"),
    ],
    ids=["text", "page", "charset", "length"],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, name, data, cause):
    with pytest.raises(SetupError, match=cause):
        read(name, data)


def test_any_line_ending_ends_a_line(read):
    assert read("a.md", b"# Title\r\rOne\r\nTwo\n") == "# Title\n\nOne\nTwo\n"


def test_a_page_over_the_limit_reads_as_it_would_without_its_bulk(read):
    def page(bulk):
        return f"""<!DOCTYPE html><html><head><title>Tab</title><style>{bulk}</style></head><body>
            <script>"</p>{bulk}"</script><!--{bulk}--><svg><path d="{bulk}"/></svg>
            <h1 class="{bulk}">Fish &amp; chips</h1><img alt="A cod" src="data:,{bulk}">
            <p>Use <a href="{bulk}">the <span>&lt;b&gt;</span> tag</a>.<p hidden>Secret</p>
            <p style="display: none">No</p><a>Up</a><a>Down</a><a class="headerlink x">Link</a>
            <ol start="3"><li>Fry<li>Eat</ol></body></html>"""

    shrunk = read("page.html", page("x" * 100_000).encode())
    spoken = outline(shrunk, True).by_voice[""].split()
    assert spoken == outline(page("x"), True).by_voice[""].split()
    assert "Use the <b> tag." in " ".join(spoken)
