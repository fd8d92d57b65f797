"""Text files, however an editor saved them."""

import pytest

from onnxforge.errors import ForgeError
from onnxforge.system.text_files import decode_text


@pytest.mark.parametrize("text", ["", "w", "w\n", "w一\nü\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_gives_the_same_text(encoding, mark, text):
    data = (mark + text.replace("\n", "\r\n")).encode(encoding)
    assert decode_text(data, "list.txt") == text


def test_another_encoding_is_refused_with_its_line():
    with pytest.raises(ForgeError, match=r"list\.txt: line 2 is not valid UTF-8"):
        decode_text("a\nü\n".encode("latin-1"), "list.txt")
