"""Loading of the recipe that a user names."""

import os

from foveal.errors import InvalidInputError
from foveal.io.location import Location, PathLike
from foveal.recipes.recipe import Recipe
from foveal.storage import rows


def is_recipe_file(name: str) -> bool:
    """Return whether `name` is the location of a file rather than a built-in recipe."""
    return "/" in name or "." in name


def load_recipe(name: PathLike) -> Recipe:
    """Load a built-in recipe by name, or a TOML file by its location."""
    if not is_recipe_file(os.fspath(name)):
        return Recipe.from_built_in(os.fspath(name))
    file = Location.from_string(name)
    recipe = Recipe.from_toml(file.read_bytes(), file.name, name=file.name.removesuffix(".toml"))
    if recipe.attached_blocks:
        raise InvalidInputError(f"{file.name}: a recipe cannot have attached blocks; use `attach`")
    rows.make_schema(recipe.blocks)  # This rejects reserved block names.
    return recipe
