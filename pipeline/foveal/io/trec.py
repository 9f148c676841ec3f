"""Run files for trec_eval, with lines of the form `topic Q0 item rank score tag`."""

import re
from itertools import groupby
from urllib.parse import quote

import pyarrow as pa

from foveal.io.location import Location

TREC_EXTENSIONS = (".run", ".trec")


def write_trec_run(location: Location, rankings: pa.Table) -> int:
    """Write `rankings` and return its row count.

    It has the columns `concept`, `id`, `name` and `score`, and is sorted by concept and rank.
    """
    lines = [
        f"{_quote_whitespace(concept)} Q0 {_quote_whitespace(row['name'] or row['id'])} "
        f"{rank} {row['score']:.9g} foveal\n"
        for concept, rows in groupby(rankings.to_pylist(), lambda row: row["concept"])
        for rank, row in enumerate(rows, 1)
    ]
    location.write_bytes("".join(lines).encode())
    return len(lines)


def _quote_whitespace(text: str) -> str:
    """Percent-encode whitespace, which would otherwise separate fields."""
    return re.sub(r"\s", lambda match: quote(match[0]), text)
