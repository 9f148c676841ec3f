"""The options of an indexing run, and their combination with the settings that an index stores."""

import hashlib
from typing import Any, NamedTuple

from pydantic import Field

from foveal.errors import InvalidInputError, SafetyCheckError
from foveal.io.location import Location
from foveal.io.storage_options import validate_storage_options
from foveal.progress import logger
from foveal.recipes.recipe import DEFAULT_RECIPE_NAME, Recipe
from foveal.settings import Settings
from foveal.sources.registry import SOURCE_KINDS, detect_source_kind
from foveal.sources.source import DEFAULT_TIMEOUT_SECONDS, Source
from foveal.storage.manifest import Manifest
from foveal.storage.recipe_files import is_recipe_file, load_recipe
from foveal.storage.snapshot import Snapshot


class IndexOptions(Settings):
    """The keyword parameters of `foveal.index`, which are also the keys of a job's `[index]`."""

    recipe: str | None = None
    like: str | None = None
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    shots: str | None = None
    max_pixels: int | None = Field(default=None, ge=1)
    pin_vocabulary: bool | None = None
    source_options: dict[str, Any] | None = None
    index_options: dict[str, Any] | None = None
    rebuild: bool = False
    moved: bool = False
    allow_removals: bool = False
    retry_failed: bool = False
    dry_run: bool = False
    partition_size: int | None = Field(default=None, ge=1)
    timeout: float = Field(default=DEFAULT_TIMEOUT_SECONDS, gt=0)


class IndexingTarget(NamedTuple):
    #: A draft with the run's settings, which still has the rows of the latest snapshot.
    draft: Snapshot
    #: The index that `like` names.
    template: Snapshot | None


def resolve_target(
    root: Location,
    base: Manifest | None,
    source_location: Location,
    options: IndexOptions,
    inherits_settings: bool,
) -> IndexingTarget:
    """Apply `options` to the latest manifest `base` of the index at `root`, if there is one.

    With `inherits_settings`, an option that is None keeps its stored value. Otherwise it returns
    to its default. The recipe is always kept.
    """
    inherited = base if inherits_settings else None
    source = _resolve_source(base, inherited, source_location, options)
    template = None
    if options.like:
        like = Location.from_string(options.like)
        if like.protocol == root.protocol:
            like = like.with_options(options.index_options)
        template = Snapshot.from_location(like)
    recipe = _load_requested_recipe(base, template, options)
    if base is None:
        recipe = recipe or Recipe.from_built_in(DEFAULT_RECIPE_NAME)
        manifest = Manifest(source=source, recipe=recipe)
    else:
        manifest = base.replace(source=source)
    if base and not options.rebuild:
        if recipe and recipe.identity != base.recipe.identity:
            raise SafetyCheckError(
                f"the index was built with another recipe ({base.recipe.name}); omit `recipe=` to "
                "keep that one, or pass `rebuild=True` to extract all features again"
            )
        if (
            template
            and template.manifest.compute_descriptor_hash() != base.compute_descriptor_hash()
        ):
            raise SafetyCheckError(
                f"the index has another vocabulary than {template.root}; pass `rebuild=True`"
            )
    if recipe:
        manifest = _apply_recipe(manifest, recipe)
    if not manifest.recipe.computed_blocks:
        raise InvalidInputError(f"recipe {manifest.recipe.name} has no blocks; add at least one")
    is_pinned = options.pin_vocabulary
    if is_pinned is None:
        is_pinned = bool(inherited and inherited.pin_vocabulary)
    max_pixels = options.max_pixels or (inherited.max_pixels if inherited else None)
    manifest = manifest.replace(max_pixels=max_pixels, pin_vocabulary=is_pinned)
    return IndexingTarget(Snapshot(root, manifest, is_draft=True), template)


def _resolve_source(
    base: Manifest | None, inherited: Manifest | None, location: Location, options: IndexOptions
) -> Source:
    settings = inherited.source.model_dump() if inherited else {}
    if options.source_options is not None:
        validate_storage_options(options.source_options, "source_options")
        settings["options"] = options.source_options
    if not location.is_http:
        location = location.with_options(settings.get("options"))
    settings |= {"kind": detect_source_kind(location), "url": location.url, "mount_points": ()}
    if base and base.source.location.is_same_file(location):
        settings |= {"url": base.source.url, "mount_points": base.source.mount_points}
    elif base and not options.moved:
        raise SafetyCheckError(
            f"the index mirrors {base.source.url}, not {location}; use another index, or pass "
            "`moved=True` if the collection has moved"
        )
    if options.include is not None:
        settings["include"] = tuple(filter(None, options.include))
    if options.exclude is not None:
        # Dropping a stored pattern would index the files that it excludes. It therefore requires
        # an empty list or an empty pattern.
        stored_patterns = (
            settings.get("exclude", ()) if options.exclude and all(options.exclude) else ()
        )
        patterns = dict.fromkeys([*stored_patterns, *filter(None, options.exclude)])
        if patterns.keys() - options.exclude:
            logger.info("Excluding the stored patterns too: %s", ", ".join(stored_patterns))
        settings["exclude"] = tuple(patterns)
    if options.shots is not None:
        settings["shots"] = Location.from_string(options.shots).url if options.shots else None
    source = SOURCE_KINDS[settings["kind"]](**settings)
    if base and (dropped_patterns := set(base.source.exclude) - set(source.exclude)):
        logger.warning("No longer excluding: %s", ", ".join(sorted(dropped_patterns)))
    return source


def _load_requested_recipe(
    base: Manifest | None, template: Snapshot | None, options: IndexOptions
) -> Recipe | None:
    """Return the recipe that `options` request, or None if they mean the stored one."""
    name = options.recipe
    if template:
        recipe = template.recipe.replace(blocks=template.recipe.computed_blocks)
        if name and name != recipe.name and load_recipe(name).identity != recipe.identity:
            raise InvalidInputError(
                f"`like=` is {template.root}, whose recipe is {recipe.name} and not {name}; "
                "omit `recipe=`"
            )
        return recipe
    if name is None:
        return None
    if base is None or name != base.recipe.name or is_recipe_file(name):
        return load_recipe(name)
    # The name means the stored recipe, unless a rebuild finds that the built-in one has changed.
    recipe = load_recipe(name) if options.rebuild else base.recipe
    return None if recipe.identity == base.recipe.identity else recipe


def _apply_recipe(manifest: Manifest, recipe: Recipe) -> Manifest:
    """Replace the manifest's recipe. A stored weight stays unless `recipe` edits that weight."""
    recipe_hash = hashlib.sha256(recipe.model_dump_json().encode()).hexdigest()[:16]
    if recipe_hash == manifest.declared_recipe_hash:
        return manifest
    declared_weights = {block.name: block.weight for block in recipe.blocks}
    kept_weights = {
        block.name: block.weight
        for block in manifest.recipe.computed_blocks
        if recipe.name == manifest.recipe.name
        and declared_weights.get(block.name) == manifest.declared_weights.get(block.name, -1)
    }
    blocks = recipe.replace_weights(kept_weights).blocks + manifest.recipe.attached_blocks
    return manifest.replace(
        recipe=recipe.replace(blocks=blocks),
        declared_recipe_hash=recipe_hash,
        declared_weights=declared_weights,
    )
