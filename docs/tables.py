"""Rewrites the manual's generated tables, each between `<!-- NAME -->` and `<!-- end -->`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from handoff_gateway.protocol.errors import Code


def errors() -> Iterator[str]:
    codes = defaultdict(list)
    for code in Code:
        codes[code.status, code.retryable].append(f"`{code}`")
    yield "| HTTP | code |\n|---|---|"
    for (status, retryable), names in sorted(codes.items()):
        yield f"| {status}{', retryable' if retryable else ''} | {', '.join(names)} |"


TABLES = {"protocol.md": errors}


def current_pages() -> Iterator[tuple[Path, str]]:
    """Each page that has a table, and the text that it should have."""
    for name, table in TABLES.items():
        page, start, end = (
            Path(__file__).with_name(name),
            f"<!-- {table.__name__} -->",
            "<!-- end -->",
        )
        before, rest = page.read_text().split(start)
        yield page, "\n".join([before + start, "", *table(), "", rest[rest.index(end) :]])


if __name__ == "__main__":
    for path, text in current_pages():
        path.write_text(text)
