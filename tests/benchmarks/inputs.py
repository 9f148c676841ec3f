"""CPU time to decode images, compared with OpenCV and Pillow, and to process large tables."""

import time
from io import BytesIO

import cv2
import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from foveal.concepts.label_files import read_labels
from foveal.concepts.labels import match_labels
from foveal.io.table_writer import TABLE_EXTENSIONS, write_table
from foveal.media.images import read_image
from foveal.sources.file_list_parser import read_file_list

# The keys are the result columns. Foveal downscales to 256 pixels; the others decode at full size.
# Each function returns only a size, so that the pixels are freed at once.
DECODERS = {
    "cpu_ms": lambda data: read_image(BytesIO(data), 256).width,
    "opencv_ms": lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR).shape,
    "pillow_ms": lambda data: np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(data)))).shape,
}


def run_benchmark(data_directory, scratch_directory, item_count=1_000_000):
    """Yield the CPU milliseconds per decoded image and per table operation, all in memory."""
    yield from _measure_image_decoding(data_directory)
    yield from _measure_table_operations(item_count)


def _measure_image_decoding(data_directory):
    cv2.setNumThreads(1)
    corel_paths = sorted(data_directory.glob("corel50/*/*.jpg"))[10::10]
    source_image = cv2.imread(str(data_directory / "formats/exif/Landscape_1.jpg"))
    large_jpeg = cv2.imencode(".jpg", cv2.resize(source_image, (4000, 3000)))[1].tobytes()
    file_sets = {
        "Corel JPEG": [path.read_bytes() for path in corel_paths],
        "12-megapixel JPEG": [large_jpeg] * 3,
    }
    for name, files in file_sets.items():
        yield {"work": f"read a {name}"} | {
            column: round(_measure_cpu_ms(list, map(decode_image, files)) / len(files), 3)
            for column, decode_image in DECODERS.items()
        }


def _measure_table_operations(item_count):
    def measure_row(description, function, *arguments):
        cpu_ms = _measure_cpu_ms(function, *arguments)
        return {"work": description, **dict.fromkeys(DECODERS), "cpu_ms": cpu_ms}

    ids = [f"{i % 100}/IMG_{i}.jpg" for i in range(item_count)]
    description = f"read a list of {item_count:,} files"
    yield measure_row(description, read_file_list, "\n".join(ids).encode(), "files.txt")
    uris = [f"/photos/{item_id}" for item_id in ids]
    items = pa.table({"id": ids, "file": ids, "name": pa.nulls(item_count), "uri": uris})
    for id_format, prefix in {"ids": "", "another machine's paths": "D:\\copy\\"}.items():
        text = "id,label\n" + "".join(f"{prefix}{item_id},{item_id[0]}\n" for item_id in ids[::5])
        labels = read_labels(text.encode(), "labels.csv")
        description = f"match {len(labels):,} labels, as {id_format}, to {item_count:,} items"
        yield measure_row(description, match_labels, labels, items, "/photos", "labels.csv")
    scores = pa.table({"id": ids, "score": np.random.default_rng(0).random(item_count, np.float32)})
    for extension in TABLE_EXTENSIONS:
        description = f"write {item_count:,} scores as {extension}"
        batches = scores.to_batches()
        yield measure_row(description, write_table, batches, scores.schema, BytesIO(), extension)


def _measure_cpu_ms(function, *arguments):
    start_time = time.process_time()
    function(*arguments)
    return round(1000 * (time.process_time() - start_time), 1)
