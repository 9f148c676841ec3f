"""Matching of user-supplied ids to the items of an index, exactly or as paths."""

import re
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# An id is compared with these columns of the items, in order of precedence.
_KEY_COLUMNS = ("id", "name", "file")
# An absolute path starts with a slash, a tilde, a drive letter or a URL scheme.
_ABSOLUTE_PATH_PATTERN = re.compile(r"[/~]|[A-Za-z][A-Za-z0-9+.-]*:/")


def match_ids(ids: pa.Array, items: pa.Table, source_root: str) -> pa.Table:
    """Find the items to which each id refers.

    An id matches a key, which is an item's id, a shot's name or a file. An exact match takes
    precedence. Otherwise the id may be another form of the same path, or a path into a copy of the
    source directory. An ambiguous id matches nothing.

    Parameters
    ----------
    ids : pyarrow.StringArray
        The user-supplied ids, not normalized.
    items : pyarrow.Table
        The columns `id`, `file`, `name` and `uri` of every item, in order of position.
    source_root : str
        The location of the index's source directory.

    Returns
    -------
    pyarrow.Table
        One row per match, sorted by `input_index`, the index into `ids`. `position` is the item's
        ordinal in the snapshot, and `is_whole_file` is true if the id refers to all shots of a
        video.
    """
    items = pa.table({name: items[name].cast(pa.string()) for name in (*_KEY_COLUMNS, "uri")})
    inputs = pa.table({"key": ids, "input_index": np.arange(len(ids))})
    matches = _match_exact_keys(inputs, items)
    unmatched = inputs.filter(pc.invert(pc.is_in(inputs["input_index"], matches["input_index"])))
    if unmatched.num_rows:
        encoded_ids = unmatched["key"].combine_chunks().dictionary_encode()
        keys = _resolve_paths(encoded_ids.dictionary, items, source_root).take(encoded_ids.indices)
        resolved = unmatched.set_column(0, "key", keys).drop_null()
        matches = pa.concat_tables([matches, _match_exact_keys(resolved, items)])
    return matches.sort_by("input_index")


def _match_exact_keys(inputs: pa.Table, items: pa.Table) -> pa.Table:
    """Join each `key` of `inputs` with the first of the key columns of `items` that contains it."""
    tables = []
    for column in _KEY_COLUMNS:
        candidates = pa.table({"key": items[column], "position": np.arange(len(items))})
        candidates = candidates.filter(pc.is_in(candidates["key"], inputs["key"]))
        if column == "name":  # A name that several shots have is ambiguous.
            counts = candidates.group_by("key").aggregate([("position", "count")])
            ambiguous_names = counts.filter(pc.field("position_count") > 1)["key"]
            candidates = candidates.filter(pc.invert(pc.is_in(candidates["key"], ambiguous_names)))
        joined = inputs.join(candidates, "key", join_type="inner").drop_columns("key")
        tables.append(
            joined.append_column("is_whole_file", pa.repeat(column == "file", len(joined)))
        )
        inputs = inputs.filter(pc.invert(pc.is_in(inputs["key"], candidates["key"])))
    return pa.concat_tables(tables)


def _resolve_paths(paths: pa.Array, items: pa.Table, source_root: str) -> pa.Array:
    """Return the key of `items` to which each of `paths` refers, or null unless it is unique."""
    aliases = _build_alias_table(items)
    paths = _normalize_paths(paths)
    root = _normalize_paths(pa.array([source_root + "/"]))[0].as_py()
    in_root_mask = pc.starts_with(paths, root)
    relative = pc.if_else(in_root_mask, pc.utf8_slice_codeunits(paths, len(root)), paths)
    absolute = pc.binary_join_element_wise(root, paths, "")
    keys = pc.coalesce(*(_look_up_keys(form, aliases) for form in (paths, relative, absolute)))

    external_mask = pc.and_not(keys.is_null(), in_root_mask)
    external_keys = _resolve_external_paths(
        paths.filter(external_mask).tolist(), aliases, root, pc.any(in_root_mask).as_py()
    )
    return pc.replace_with_mask(keys, external_mask, pa.array(external_keys, pa.string()))


def _normalize_paths(paths: pa.Array) -> pa.Array:
    """Normalize outer spaces, slashes, `./`, `file:` and the Unicode form of `paths`."""
    paths = pc.replace_substring(pc.utf8_trim_whitespace(paths), "\\", "/")
    # The slower steps apply only to paths that contain `./`, `//` or non-ASCII characters.
    irregular_mask = pc.match_substring_regex(paths, r"[^ -~]|\./|//")
    normalized = pc.utf8_normalize(paths.filter(irregular_mask), "NFD")
    normalized = pc.replace_substring_regex(normalized, r"/(\.?/)+", "/")
    normalized = pc.replace_substring_regex(normalized, r"^(\./|file:)", "", max_replacements=1)
    return pc.replace_with_mask(paths, irregular_mask, normalized)


def _build_alias_table(items: pa.Table) -> pa.Table:
    """Return each normalized id, URI, name and file of `items` as `alias`, with its `key`."""
    shots = items.filter(pc.not_equal(items["id"], items["file"]))
    alias_columns = [items["id"], items["uri"], items["name"], shots["file"]]
    key_columns = [items["id"], items["file"], items["name"], shots["file"]]
    column_pairs = zip(alias_columns, key_columns, strict=True)
    table = pa.concat_tables(pa.table(pair, ["alias", "key"]).drop_null() for pair in column_pairs)
    normalized = pa.chunked_array(map(_normalize_paths, table["alias"].chunks), pa.string())
    return table.set_column(0, "alias", normalized)


def _look_up_keys(paths: pa.Array, aliases: pa.Table) -> pa.Array:
    """Return the key for each of the normalized `paths`, or null if it has none or several."""
    matches = aliases.filter(pc.is_in(aliases["alias"], paths))
    key_ranges = matches.group_by("alias").aggregate([("key", "min"), ("key", "max")])
    unambiguous = key_ranges.filter(pc.equal(key_ranges["key_min"], key_ranges["key_max"]))
    return unambiguous["key_min"].take(pc.index_in(paths, unambiguous["alias"])).combine_chunks()


def _resolve_external_paths(
    paths: list[str], aliases: pa.Table, root: str, has_paths_in_root: bool
) -> list[str | None]:
    """Return the key for each of `paths` that is inside a copy of the source directory `root`.

    A matching suffix is not sufficient, because `test/cat/1.jpg` and `train/cat/1.jpg` have the
    same one. The prefix must be a directory with the same name as `root`. If there is none and
    `has_paths_in_root` is false, the prefix is inferred by `_infer_root_prefixes`.
    """
    splits = [(path, slash.end()) for path in paths for slash in re.finditer("/", path)]
    suffixes = pa.array([path[offset:] for path, offset in splits], pa.string())
    # This maps each prefix to the paths that start with it, and each of those paths to its key.
    keys_by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    for (path, offset), key in zip(splits, _look_up_keys(suffixes, aliases).tolist(), strict=True):
        if key is not None:
            keys_by_prefix[path[:offset]][path] = key

    root_name = root.rstrip("/").rpartition("/")[2]
    prefixes = [prefix for prefix in keys_by_prefix if f"/{prefix}".endswith(f"/{root_name}/")]
    if not prefixes and not has_paths_in_root:
        prefixes = _infer_root_prefixes(keys_by_prefix)
    match_counts = Counter(path for prefix in prefixes for path in keys_by_prefix[prefix])
    keys = {path: key for prefix in prefixes for path, key in keys_by_prefix[prefix].items()}
    return [keys[path] if match_counts[path] == 1 else None for path in paths]


def _infer_root_prefixes(keys_by_prefix: dict[str, dict[str, str]]) -> list[str]:
    """Return a list of the one absolute prefix that matches the most paths, or an empty list.

    The list is empty if there is a tie, or if a directory that is neither an ancestor nor a
    descendant of that prefix matches one of the same items.
    """
    prefixes = [prefix for prefix in keys_by_prefix if _ABSOLUTE_PATH_PATTERN.match(prefix)]
    if not prefixes:
        return []
    dominant_prefix, *other_prefixes = sorted(
        prefixes, key=lambda prefix: -len(keys_by_prefix[prefix])
    )
    dominant_keys = set(keys_by_prefix[dominant_prefix].values())
    for prefix in other_prefixes:
        is_tie = len(keys_by_prefix[prefix]) == len(keys_by_prefix[dominant_prefix])
        is_nested = prefix.startswith(dominant_prefix) or dominant_prefix.startswith(prefix)
        if is_tie or (
            not is_nested and dominant_keys.intersection(keys_by_prefix[prefix].values())
        ):
            return []
    return [dominant_prefix]
