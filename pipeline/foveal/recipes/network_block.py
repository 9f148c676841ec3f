"""The block of pretrained network features, which the `hybrid` recipe uses."""

import hashlib
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from foveal import descriptors
from foveal.errors import InvalidInputError, MissingExtraError, NotFoundError, TransientError
from foveal.primitives.normalization import normalize_rows
from foveal.recipes.block import Area, Block, ImageContext, NamedArrays

_CHECKPOINT_NAME = "model.safetensors"
# In the PCA, the classifier's weight vectors have the same total weight as this many images.
_CLASSIFIER_EQUIVALENT_IMAGE_COUNT = 100

_backbones_by_sha256: dict[str, "descriptors.network.Backbone"] = {}


class NetworkBlock(Block):
    """The features of MobileNetV4-Conv-Small for one area of an image.

    The feature map is pooled over the area, passed through the network's head, and projected.
    Blocks that differ only in `area` share the weights, the projection and the forward pass.

    Attributes
    ----------
    area : {"whole", "foreground", "background"}
        The area over which the feature map is pooled.
    model : str
        A repository on the Hugging Face Hub, or a directory that contains ``model.safetensors``.
    sha256 : str
        The expected SHA-256 digest of that file, in hexadecimal.
    pixels : int
        The approximate pixel count of the network's input. The image keeps its aspect ratio.
    length : int
        The length of the vector after the projection.
    """

    distance: Literal["cosine", "l2"] = "cosine"
    area: Area = "whole"
    model: str
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    pixels: int = Field(192 * 128, ge=64 * 64, le=1024 * 1024)
    length: int = Field(128, ge=8, le=512)

    sample_image_counts = (1000,)

    @property
    def size(self) -> int:
        return self.length

    @property
    def vocabulary_key(self) -> str:
        return f"network-{self.sha256[:16]}-{self.pixels}-{self.length}"

    def load_pretrained_arrays(self) -> NamedArrays:
        _require_modules("huggingface_hub", "onnx", "onnxruntime", "safetensors")
        path = _fetch_checkpoint(self.model)
        checkpoint = path.read_bytes()
        digest = hashlib.sha256(checkpoint).hexdigest()
        if digest != self.sha256:
            raise InvalidInputError(
                f"{path} has SHA-256 {digest}, but the recipe expects {self.sha256}; download the "
                "file again, or update `sha256` in the recipe if these are the intended weights"
            )
        try:
            arrays = descriptors.mobilenet.convert_checkpoint(checkpoint)
            # ONNX Runtime validates the graph as it loads it.
            descriptors.network.Backbone(arrays["graph"])
        except Exception as error:  # safetensors, ONNX and ONNX Runtime share no exception class.
            raise InvalidInputError(
                f"{path} is not a checkpoint of timm's mobilenetv4_conv_small; "
                "set `model` in the recipe to a checkpoint of that architecture"
            ) from error
        return arrays

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        feature_map = self._get_feature_map(context, vocabulary)
        if self.area == "whole":
            return feature_map.mean(axis=(1, 2))
        return descriptors.pooling.pool_features(feature_map, context.saliency, self.area)

    def project_vectors(self, vectors: np.ndarray, vocabulary: NamedArrays) -> np.ndarray:
        return descriptors.projection.apply_projection(_apply_head(vectors, vocabulary), vocabulary)

    def sample_rows(
        self, context: ImageContext, vocabulary: NamedArrays, round_index: int
    ) -> NamedArrays:
        return {"vectors": self._get_feature_map(context, vocabulary).mean(axis=(1, 2))[None]}

    def fit(self, samples: NamedArrays, vocabulary: NamedArrays, round_index: int) -> NamedArrays:
        pooled = descriptors.projection.remove_duplicate_rows(samples["vectors"])
        vectors = _apply_head(pooled, vocabulary)
        # The classifier's weights supply directions in which images outside the sample differ.
        class_weights = vocabulary["classes"].astype(np.float32)
        directions = normalize_rows(class_weights - class_weights.mean(axis=0))
        scale = (_CLASSIFIER_EQUIVALENT_IMAGE_COUNT / len(directions)) ** 0.5
        synthetic_vectors = vectors.mean(axis=0) + directions * scale
        return descriptors.projection.fit_projection(vectors, synthetic_vectors, self.length)

    def _get_feature_map(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        """Return the feature map, with one session per process and one forward pass per image."""
        if self.sha256 not in _backbones_by_sha256:
            _require_modules("onnxruntime")
            _backbones_by_sha256[self.sha256] = descriptors.network.Backbone(vocabulary["graph"])
        return context.shared(_run_backbone, self.sha256, self.pixels)


def _run_backbone(context: ImageContext, sha256: str, pixel_count: int) -> np.ndarray:
    return _backbones_by_sha256[sha256].compute_feature_map(context.rgb, pixel_count)


def _apply_head(pooled: np.ndarray, vocabulary: NamedArrays) -> np.ndarray:
    """Apply the network's head layer and ReLU to each row of `pooled`, and normalize the rows."""
    return normalize_rows(np.maximum(pooled @ vocabulary["head"] + vocabulary["head_bias"], 0))


def _require_modules(*module_names: str) -> None:
    """Raise MissingExtraError unless these modules of the `hybrid` extra are installed."""
    if not all(map(find_spec, module_names)):
        raise MissingExtraError("a network block", "hybrid")


def _fetch_checkpoint(model: str) -> Path:
    """Return the local path of the checkpoint of `model`, downloading it if necessary."""
    directory = Path(model).expanduser()
    if directory.is_dir():
        if not (directory / _CHECKPOINT_NAME).is_file():
            raise NotFoundError(f"directory {model} has no {_CHECKPOINT_NAME}; copy the file there")
        return directory / _CHECKPOINT_NAME

    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, _CHECKPOINT_NAME))
    except Exception as error:  # The Hub client and its HTTP library share no exception class.
        not_found_errors = errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError
        is_invalid_name = isinstance(error, (errors.HFValidationError, *not_found_errors))
        raise (NotFoundError if is_invalid_name else TransientError)(
            f"{model} is not a directory, and its {_CHECKPOINT_NAME} could not be downloaded from "
            f"the Hugging Face Hub ({type(error).__name__}); check the name and the connection, "
            "or copy the file to a directory and set `model` in the recipe to that directory"
        ) from error
