"""What stays the same in a runtime's messages about one cause, whatever the model."""

import re
from collections.abc import Container

# Numbers, addresses, paths, and nearly all names that tools give to nodes and values.
_PARTICULARS = re.compile(r"[\d/\\]")


def lasting_words(message: str, operators: Container[str]) -> list[str]:
    """Return the words of a message, without its particulars and without these operators."""
    plain = " ".join(part for part in message.split() if not _PARTICULARS.search(part))
    return [word for word in re.findall(r"\w+", plain) if word not in operators]
