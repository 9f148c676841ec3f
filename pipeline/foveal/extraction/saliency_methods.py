"""Saliency methods. A method is one detector, or a recipe, which fuses the maps of several."""

from foveal import saliency, storage
from foveal.errors import make_unknown_name_error
from foveal.recipes.recipe import BUILT_IN_RECIPES, Recipe

BUILT_IN_METHODS = (*saliency.DETECTORS, *sorted(BUILT_IN_RECIPES))


def load_method_recipe(method: str) -> Recipe:
    """Return the recipe for `method`: a detector's name, a built-in recipe or a TOML file."""
    if method in saliency.DETECTORS:
        return Recipe(name=method, detectors=(method,))
    if method in BUILT_IN_RECIPES:
        return Recipe.from_built_in(method)
    if method.endswith(".toml"):
        return storage.recipe_files.load_recipe(method)
    raise make_unknown_name_error("method", method, BUILT_IN_METHODS)
