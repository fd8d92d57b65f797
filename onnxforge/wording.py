"""The wording that messages share: plurals, lists, sizes and suggestions."""

from collections.abc import Iterable, Sequence


def as_text(value: str | bytes) -> str:
    """Return a string field of a proto as text: protobuf gives bytes where it is not UTF-8."""
    return value if isinstance(value, str) else value.decode("utf-8", "backslashreplace")


def describe_size(size: int) -> str:
    """Return a number of bytes as people read it: "512 B", "1.5 MiB"."""
    if size < 1024:
        return f"{size} B"
    for power, unit in enumerate(("KiB", "MiB", "GiB", "TiB", "PiB"), start=1):
        if size < 1024 ** (power + 1):
            return f"{size / 1024**power:.1f} {unit}"
    return "over 1024 PiB"


def count_of(count: int, noun: str) -> str:
    """Return "1 node" or "2,000 nodes"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(name: str | bytes) -> str:
    """Return a name as messages give it."""
    return f"'{as_text(name)}'"


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """Join one or more words as a sentence does: "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def one_message(lines: Iterable[str]) -> str:
    """Join lines, and indent all but the first. A terminal gets any other line end spelt out."""
    return "\n".join(lines).replace("\n", "\n  ")


def first_few(items: Sequence[object], most: int = 3) -> str:
    """List up to `most` of `items`, and count the rest: "a, b, c and 2 more"."""
    shown = ", ".join(str(item) for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def suggest(name: str, candidates: Iterable[str], least_likeness: float = 0.5) -> str:
    """Return a sentence to append that offers the candidate nearest to `name`, or ""."""
    import difflib

    by_folded_name = {candidate.casefold(): candidate for candidate in sorted(candidates)}
    nearest = difflib.get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=least_likeness)
    return f" Did you mean '{by_folded_name[nearest[0]]}'?" if nearest else ""
