"""Conversion of timm's MobileNetV4-Conv-Small (Qin et al. 2024) to ONNX, without PyTorch."""

import re

import numpy as np
import safetensors.numpy
from onnx import NodeProto, TensorProto, helper, numpy_helper

Tensors = dict[str, np.ndarray]

_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
_BATCH_NORM_EPSILON = 1e-5
_STRIDE_2_LAYERS = re.compile(r"conv_stem|blocks\.[01]\.0\.conv|blocks\.[23]\.0\.dw_mid\.conv")
# These are the layers of an inverted bottleneck, and whether a ReLU follows each. The pointwise
# (pw) layers are always present, and the depthwise (dw) layers are optional.
_BOTTLENECK_LAYERS = {"dw_start": False, "pw_exp": True, "dw_mid": True, "pw_proj": False}


def convert_checkpoint(checkpoint: bytes) -> Tensors:
    """Convert a checkpoint to an ONNX backbone and the weights that follow the global pooling.

    Parameters
    ----------
    checkpoint : bytes
        The contents of timm's ``model.safetensors``.

    Returns
    -------
    dict of str to array
        An index stores these arrays, so the keys must not change.

        graph
            The serialized ONNX model, as uint8. It maps the (1, height, width, 3) uint8 input
            "rgb" to a (1, channel_count, height / 32, width / 32) feature map.
        head, head_bias
            The (channel_count, feature_count) weights and the bias of the layer after the pooling.
        classes
            The (class_count, feature_count) float16 weights of the classifier.
    """
    tensors = safetensors.numpy.load(checkpoint)
    head_weights, head_bias = _fold_batch_norm(tensors, "conv_head", "norm_head")
    return {
        "graph": np.frombuffer(_build_backbone(tensors), np.uint8),
        "head": head_weights[:, :, 0, 0].T.copy(),
        "head_bias": head_bias,
        "classes": tensors["classifier.weight"].astype(np.float16),
    }


def _fold_batch_norm(tensors: Tensors, layer: str, norm: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and bias of the convolution `layer` with the batch norm `norm` applied."""
    std = np.sqrt(tensors[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
    gain = tensors[f"{norm}.weight"] / std
    bias = tensors[f"{norm}.bias"] - gain * tensors[f"{norm}.running_mean"]
    return tensors[f"{layer}.weight"] * gain[:, None, None, None], bias


class _GraphBuilder:
    """Collects ONNX nodes in execution order. Each `add_` method returns its output's name."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_constant(self, array: np.ndarray) -> str:
        """Add `array` as a float32 initializer."""
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array.astype(np.float32), name))
        return name

    def add_node(self, operator: str, *inputs: str, **attributes: object) -> str:
        """Add a node that applies the ONNX `operator` to the values named by `inputs`."""
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))  # type: ignore
        return output

    def add_convolution(self, value: str, layer: str, norm: str, has_relu: bool = True) -> str:
        """Apply the checkpoint's convolution `layer` and batch norm `norm` to the input `value`."""
        weights, bias = _fold_batch_norm(self._tensors, layer, norm)
        value = self.add_node(
            "Conv",
            value,
            self.add_constant(weights),
            self.add_constant(bias),
            strides=[2, 2] if _STRIDE_2_LAYERS.fullmatch(layer) else [1, 1],
            pads=[weights.shape[2] // 2] * 4,
            group=len(weights) if ".dw_" in layer else 1,
        )
        return self.add_node("Relu", value) if has_relu else value

    def serialize_model(self, output: str) -> bytes:
        """Return the bytes of a model whose result is the value named `output`."""
        graph = helper.make_graph(
            self._nodes,
            "mobilenet",
            [helper.make_tensor_value_info("rgb", TensorProto.UINT8, [1, "height", "width", 3])],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 17)]
        return helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()


def _build_backbone(tensors: Tensors) -> bytes:
    """Return the serialized ONNX model of the input normalization and the layers before pooling."""
    builder = _GraphBuilder(tensors)
    value = builder.add_node("Transpose", "rgb", perm=[0, 3, 1, 2])
    value = builder.add_node("Cast", value, to=TensorProto.FLOAT)
    value = builder.add_node("Sub", value, builder.add_constant(_IMAGENET_MEAN))
    value = builder.add_node("Mul", value, builder.add_constant(1 / _IMAGENET_STD))
    value = builder.add_convolution(value, "conv_stem", "bn1")
    matches = filter(None, (re.match(r"blocks\.(\d+)\.(\d+)\.", name) for name in tensors))
    for stage, block_index in sorted({(int(match[1]), int(match[2])) for match in matches}):
        block, shortcut = f"blocks.{stage}.{block_index}", value
        if f"{block}.conv.weight" in tensors:
            value = builder.add_convolution(value, f"{block}.conv", f"{block}.bn1")
            continue
        for layer, has_relu in _BOTTLENECK_LAYERS.items():
            prefix = f"{block}.{layer}"
            if layer.startswith("pw_") or f"{prefix}.conv.weight" in tensors:
                value = builder.add_convolution(value, f"{prefix}.conv", f"{prefix}.bn", has_relu)
        # The first block of a stage changes the shape, so it has no residual connection.
        if block_index > 0:
            value = builder.add_node("Add", value, shortcut)
    return builder.serialize_model(value)
