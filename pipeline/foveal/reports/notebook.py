"""Display of search results as thumbnails in IPython notebooks.

Results remain standard Arrow tables, which can be neither subclassed nor given a method. Their
schema metadata therefore identifies the snapshot, and an IPython formatter renders the tables that
have this metadata.
"""

import sys
from functools import lru_cache

import pyarrow as pa

from foveal import reports
from foveal.storage.snapshot import Snapshot

_METADATA_KEY = b"foveal.snapshot"
_snapshot_by_commit_id: dict[bytes, Snapshot] = {}


def enable_thumbnail_display(matches: pa.Table, snapshot: Snapshot) -> pa.Table:
    """Mark `matches` for display with thumbnails from `snapshot`. Outside IPython, do nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return matches
    shell.display_formatter.formatters["text/html"].for_type(pa.Table, _format_as_html)
    commit_id = snapshot.manifest.commit_id.encode()
    _snapshot_by_commit_id[commit_id] = snapshot
    return matches.replace_schema_metadata({_METADATA_KEY: commit_id})


def _format_as_html(table: pa.Table) -> str | None:
    commit_id = (table.schema.metadata or {}).get(_METADATA_KEY)
    if commit_id not in _snapshot_by_commit_id or not {"id", "rank"} <= set(table.column_names):
        return None
    return reports.result_pages.render_results_page(_load_gallery(commit_id), table)._repr_html_()


@lru_cache(maxsize=1)
def _load_gallery(commit_id: bytes) -> "reports.gallery.Gallery":
    return reports.gallery.Gallery(_snapshot_by_commit_id[commit_id])
