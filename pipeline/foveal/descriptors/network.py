"""Inference of a convolutional network's feature map with ONNX Runtime."""

import numpy as np
import onnxruntime

from foveal.descriptors.pooling import resize_to_area

_OUTPUT_STRIDE = 32


class Backbone:
    """A single-threaded inference session for the layers of a network before its global pooling.

    Parameters
    ----------
    graph : 1-D uint8 array
        A serialized ONNX model that maps the (1, height, width, 3) uint8 input "rgb" to a feature
        map, as `mobilenet.convert_checkpoint` returns it.
    """

    def __init__(self, graph: np.ndarray) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            graph.tobytes(), options, providers=["CPUExecutionProvider"]
        )

    def compute_feature_map(self, rgb: np.ndarray, pixel_count: int) -> np.ndarray:
        """Resize an image and run the network on it.

        Parameters
        ----------
        rgb : (height, width, 3) uint8 array
            The image.
        pixel_count : int
            The approximate number of pixels of the network's input.

        Returns
        -------
        (channel_count, row_count, column_count) float32 array
        """
        resized = resize_to_area(rgb, pixel_count, _OUTPUT_STRIDE)
        return self._session.run(None, {"rgb": resized[None]})[0][0]
