"""Commits that edit an index without its source: attaching vectors, and restoring a snapshot."""

from functools import partial

from foveal.execution.context import ExecutionContext
from foveal.io.location import Location
from foveal.recipes.block import AttachedBlock
from foveal.recipes.recipe import Recipe
from foveal.storage import row_files, rows
from foveal.storage.attached_vectors import validate_attached_vectors
from foveal.storage.manifest import Manifest
from foveal.storage.snapshot import Snapshot
from foveal.storage.transaction import SAME_RECIPE, SAME_ROWS, Transaction


def attach_block(execution: ExecutionContext, base: Snapshot, block: AttachedBlock) -> Snapshot:
    """Add a user's vectors as `block`, or replace the attached block of that name."""
    base.repository.validate_writable()
    replaced_blocks = [old for old in base.recipe.attached_blocks if old.name == block.name]
    blocks = [old for old in base.recipe.blocks if old not in replaced_blocks] + [block]
    recipe = Recipe.from_mapping(base.recipe.model_dump() | {"blocks": blocks}, "attach")
    rows.make_schema(recipe.blocks)  # This rejects reserved block names.
    validate_attached_vectors(base, block, base.read_columns(["id"])["id"])
    executor = execution.get_executor(len(base) * row_files.SECONDS_PER_ROW, base.root)
    task = partial(row_files.merge_slices, base.make_draft(recipe=recipe), [block.name])
    slices = row_files.list_live_slices(base, base.manifest.row_files)
    new_files = tuple(executor.map(task, row_files.group_slices_into_files(slices)))

    def replace_rows(latest: Manifest) -> Manifest:
        return latest.replace(row_files=new_files, deletions=None, recipe=recipe)

    return Transaction(base, "attach", replace_rows, [SAME_ROWS, SAME_RECIPE]).commit()


def restore_snapshot(root: Location, number: int) -> Snapshot:
    """Commit the contents of snapshot `number` again. It works if the newest one is corrupt."""
    earlier = Snapshot.from_location(root, number)

    def restore_contents(latest: Manifest) -> Manifest:
        # This raises if garbage collection has expired the snapshot since it was opened.
        manifest = earlier.repository.read_retained_manifest(number)
        return manifest.replace(oldest_number=latest.oldest_number, marks=latest.marks)

    return Transaction(
        earlier, f"restore {number}", restore_contents, skips_corrupt_manifests=True
    ).commit()
