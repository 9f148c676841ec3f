"""The recipe, the registry of descriptors, and the built-in recipes."""

import hashlib
import json
from collections.abc import Mapping
from importlib import resources
from pkgutil import resolve_name
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from foveal import saliency
from foveal.errors import InvalidInputError, make_unknown_name_error
from foveal.recipes.block import AttachedBlock, Block
from foveal.settings import Settings, make_choice_validator

#: The `Block` subclass of each descriptor, as "module:class". It is imported on first use.
DESCRIPTORS = {
    "cm": "foveal.recipes.moment_blocks:ColorMomentsBlock",
    "sacm": "foveal.recipes.moment_blocks:SaliencyAwareMomentsBlock",
    "gamma": "foveal.recipes.moment_blocks:InformativenessBlock",
    "hue": "foveal.recipes.histogram_blocks:ChannelHistogramBlock",
    "saturation": "foveal.recipes.histogram_blocks:ChannelHistogramBlock",
    "lbp": "foveal.recipes.histogram_blocks:LbpBlock",
    "words": "foveal.recipes.histogram_blocks:VisualWordsBlock",
    "edges": "foveal.recipes.edge_block:EdgeBlock",
    "fisher": "foveal.recipes.fisher_block:FisherBlock",
    "network": "foveal.recipes.network_block:NetworkBlock",
    "signature": "foveal.recipes.signature_block:SignatureBlock",
    "attached": "foveal.recipes.block:AttachedBlock",
}

DEFAULT_RECIPE_NAME = "standard"
#: The TOML file of each built-in recipe, by name.
BUILT_IN_RECIPES = {
    file.name.removesuffix(".toml"): file
    for file in (resources.files(__package__) / "built_in").iterdir()
}

_DetectorName = Annotated[str, make_choice_validator("detector", saliency.DETECTORS)]


def _parse_block(block: object) -> object:
    """Convert a dict to the `Block` subclass that its "descriptor" key names."""
    if not isinstance(block, dict):
        return block
    descriptor = str(block.get("descriptor", ""))
    if descriptor not in DESCRIPTORS:
        raise ValueError(make_unknown_name_error("descriptor", descriptor, DESCRIPTORS))
    return resolve_name(DESCRIPTORS[descriptor]).model_validate(block)


class Recipe(Settings):
    """The immutable settings that define an image's saliency map, foreground mask and blocks.

    The fields are the keys of recipe files, and manifests store and hash them. Their names, order
    and defaults must therefore not change.

    Attributes
    ----------
    name : str
        The name that reports show.
    size : int
        The maximum side length in pixels. A larger image is reduced to it.
    detectors : tuple of str
        The saliency detectors, as keys of `saliency.DETECTORS`.
    fusion : str
        The method that combines the detectors' maps, as a key of `saliency.FUSIONS`.
    cut : str
        The method that segments the foreground, as a key of `saliency.CUTS`.
    margin : float
        The radius by which blocks dilate the foreground, as a fraction of the longer side.
    blocks : tuple of Block
        The feature vectors of each item.
    """

    name: str
    size: int = Field(400, ge=16, le=4096)
    detectors: tuple[_DetectorName, ...] = Field(("mb",), min_length=1)
    fusion: Annotated[str, make_choice_validator("fusion", saliency.FUSIONS)] = "mean"
    cut: Annotated[str, make_choice_validator("cut", saliency.CUTS)] = "threshold"
    margin: float = Field(0.0, ge=0, le=0.25)
    blocks: tuple[Annotated[SerializeAsAny[Block], BeforeValidator(_parse_block)], ...] = ()

    @model_validator(mode="after")
    def _validate_unique_block_names(self) -> Self:
        names = [block.name for block in self.blocks]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two blocks are named {name!r}; rename one of them")
        return self

    @classmethod
    def from_built_in(cls, name: str) -> Self:
        """Load the built-in recipe `name`."""
        if name not in BUILT_IN_RECIPES:
            raise make_unknown_name_error("recipe", name, BUILT_IN_RECIPES)
        return cls.from_toml(BUILT_IN_RECIPES[name].read_bytes(), name, name=name)

    @property
    def computed_blocks(self) -> tuple[Block, ...]:
        """The blocks that are computed from pixels."""
        return tuple(block for block in self.blocks if not isinstance(block, AttachedBlock))

    @property
    def attached_blocks(self) -> tuple[AttachedBlock, ...]:
        """The blocks that hold user-supplied vectors."""
        return tuple(block for block in self.blocks if isinstance(block, AttachedBlock))

    @property
    def has_vocabulary(self) -> bool:
        """Whether feature extraction requires a vocabulary that is fitted to the collection."""
        return any(block.sample_image_counts for block in self.blocks)

    @property
    def identity(self) -> str:
        """The SHA-256 digest of the settings that affect the computed feature vectors.

        It ignores the recipe's name, the attached blocks, and each block's `weight`, `concepts`
        and `distance`.
        """
        # Defaults are excluded, so that a setting added by a later release keeps the digest.
        settings = self.replace(blocks=self.computed_blocks).model_dump(
            exclude_defaults=True,
            exclude={"name": True, "blocks": {"__all__": {"weight", "concepts", "distance"}}},
        )
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()

    def get_block(self, name: str) -> Block:
        """Return the block called `name`, or raise InvalidInputError."""
        for block in self.blocks:
            if block.name == name:
                return block
        raise make_unknown_name_error("block", name, (block.name for block in self.blocks))

    def replace_weights(self, weights: Mapping[str, float] | None) -> Self:
        """Return a copy with the retrieval `weights`, which are keyed by block name.

        A block that `weights` omits keeps its weight. An unknown name or an invalid weight raises
        InvalidInputError.
        """
        blocks = {block.name: block for block in self.blocks}
        for name, weight in (weights or {}).items():
            block = self.get_block(name)
            settings = block.model_dump() | {"weight": weight}
            blocks[name] = block.from_mapping(settings, f"block {name}")
        return self.replace(blocks=tuple(blocks.values()))

    def drop_attached_block(self, name: str) -> Self:
        """Return a copy without the attached block called `name`."""
        attached_names = [block.name for block in self.attached_blocks]
        if name not in attached_names:
            raise make_unknown_name_error("attached block", name, attached_names)
        return self.replace(blocks=tuple(block for block in self.blocks if block.name != name))

    def get_ranking_blocks(self) -> tuple[Block, ...]:
        """Return the blocks with a positive weight. Raise InvalidInputError if there is none."""
        blocks = tuple(block for block in self.blocks if block.weight > 0)
        if not blocks:
            raise InvalidInputError("every block has weight 0; set a positive one with `weights=`")
        return blocks
