"""Every command returns the same results on disk and on S3 under a prefix-scoped IAM policy.

The data exceeds the capacity of each storage unit: the chunk of 64 maps, the shard of
1,024 maps, the listing page of 1,000 keys, and the row group of 8,192 rows.
"""

import hashlib
import io
import json
import re

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem

import foveal
from tests.support.collections import CLASS_COLORS, make_jpeg
from tests.support.services import set_s3_endpoint
from tests.system.minio_policies import create_user, make_policy

pytestmark = pytest.mark.timeout(900)

IMAGE_SHAPE = (32, 40)
IMAGES_PER_CLASS = 380
LARGE_TABLE_ROW_COUNT = 8_300
MAPS_PER_SHARD = 1_024
NEIGHBOR_COUNT = 3
RECIPE = """
size = 40
detectors = ["mb"]
blocks = [
    { name = "fg_h", descriptor = "hue", area = "foreground", bins = 12, concepts = true },
    { name = "cm", descriptor = "cm", grid = 2 },
    { name = "bg_s", descriptor = "saturation", area = "background", bins = 8 },
    { name = "signature", descriptor = "signature" },
]
"""
LARGE_TABLE_RECIPE = 'blocks = [{ name = "gamma", descriptor = "gamma", grid = 2 }]'
JOB_TEMPLATE = """
run_report = "{root}/results/job/run.json"
index = {{ source = "{root}/photos", to = "{root}/index" }}
neighbors = {{ out = "{root}/results/job/neighbors/", k = 3 }}
score = [{{ model = "colors", out = "{root}/results/job/scores.parquet", top = 10 }}]
cleanup = {{ compact = true, keep_days = 0, grace_hours = 0 }}
"""


class Storage:
    """Direct access to the files below `root`, which no IAM policy restricts."""

    def __init__(self, filesystem, root):
        self.filesystem = filesystem
        self.root = root

    def get_location(self, name):
        return f"{self.root}/{name}"

    def list_files(self, directory):
        paths = self.filesystem.find(self.get_location(directory))
        return {path.partition(f"/{directory}/")[2] for path in paths}

    def read_bytes(self, name):
        return self.filesystem.cat_file(self.get_location(name))

    def read_table(self, name):
        """Read a Parquet file or, if `name` ends in a slash, the parts that `_SUCCESS` lists."""
        if not name.endswith("/"):
            return pq.read_table(io.BytesIO(self.read_bytes(name)))
        parts = json.loads(self.read_bytes(f"{name}_SUCCESS"))["parts"]
        return pa.concat_tables(self.read_table(name + part) for part in parts)

    def write_table(self, name, table):
        buffer = io.BytesIO()
        pq.write_table(table, buffer)
        self.filesystem.pipe_file(self.get_location(name), buffer.getvalue())

    def write_images(self, image_by_name):
        self.filesystem.pipe(
            {self.get_location(f"photos/{name}"): data for name, data in image_by_name.items()}
        )

    def delete_image(self, name):
        self.filesystem.rm_file(self.get_location(f"photos/{name}"))


def make_class_jpeg(seed, class_name):
    return make_jpeg(seed, CLASS_COLORS[class_name], IMAGE_SHAPE)


def hash_bytes(data):
    return hashlib.sha256(data).hexdigest()


def list_sorted_rows(table, columns):
    return sorted(zip(*(table[column].to_pylist() for column in columns), strict=True))


def list_neighbors(table):
    return list_sorted_rows(table, ["query_id", "rank", "neighbor_id", "distance"])


def list_scores(table):
    return list_sorted_rows(table, ["id", "concept", "score", "probability"])


def list_item_rows(index):
    columns = ["id", "fg_h", "cm", "bg_s"]
    return list_sorted_rows(index.table(columns), columns)


def hash_maps(index, layer="saliency"):
    """Return a hash of each item's `layer` map, by item id."""
    ids = index.table(["id"])["id"].to_pylist()
    maps = index.maps(layer).compute(scheduler="sync")
    return {
        item_id: hash_bytes(item_map.tobytes()) for item_id, item_map in zip(ids, maps, strict=True)
    }


class CommandSuite:
    """Runs every command on one storage backend and asserts the result of each.

    `results` collects the values that must be equal on all backends.
    """

    def __init__(self, storage, local_directory, cluster):
        self.storage = storage
        self.local_directory = local_directory
        self.cluster = cluster
        self.source_location = storage.get_location("photos")
        self.index_location = storage.get_location("index")
        self.image_by_name = {}
        self.results = {}

    def run_all_commands(self):
        self.check_first_index()
        self.check_incremental_index()
        self.check_info()
        self.check_maps()
        self.check_search()
        self.check_neighbors()
        self.check_duplicates()
        self.check_train_and_score()
        self.check_export_and_import()
        self.check_large_imported_index()
        self.check_attach_and_detach()
        self.check_weights_tune_and_evaluate()
        self.check_report()
        self.check_restore()
        self.check_compact_and_gc()
        self.check_job_with_cleanup()
        self.check_saliency()
        return self.results

    def open_index(self):
        return foveal.open(self.index_location)

    def get_output_location(self, name):
        return self.storage.get_location(f"results/{name}")

    def write_local_file(self, name, text):
        (self.local_directory / name).write_text(text)
        return self.local_directory / name

    def put_images(self, image_by_name):
        self.storage.write_images(image_by_name)
        self.image_by_name |= image_by_name

    def delete_images(self, names):
        for name in names:
            self.storage.delete_image(name)
            del self.image_by_name[name]

    def check_first_index(self):
        for class_number, class_name in enumerate(CLASS_COLORS):
            self.put_images(
                {
                    f"{class_name}/{i:03d}.jpg": make_class_jpeg(
                        1000 * class_number + i, class_name
                    )
                    for i in range(IMAGES_PER_CLASS)
                }
            )
        self.storage.write_images({"empty.jpg": b""})
        recipe = self.write_local_file("tiny.toml", RECIPE)
        report = foveal.index(
            self.source_location, self.index_location, recipe=recipe, client=self.cluster
        )
        assert (report.added, report.failed, report.retryable) == (len(self.image_by_name), 1, 0)
        map_rows = self.open_index().table(["map_row"])["map_row"].to_pylist()
        assert max(map_rows) == MAPS_PER_SHARD - 1, "no partition is large enough to fill a shard"
        self.results["first_items"] = list_item_rows(self.open_index())

    def check_incremental_index(self):
        self.put_images({f"blue/new-{i}.jpg": make_class_jpeg(5000 + i, "blue") for i in range(4)})
        self.put_images({"red/copy.jpg": self.image_by_name["red/000.jpg"]})
        self.put_images({f"green/00{i}.jpg": make_class_jpeg(6000 + i, "green") for i in range(3)})
        self.delete_images(["blue/010.jpg", "red/379.jpg"])
        report = foveal.index(self.source_location, self.index_location, client=self.cluster)
        assert (report.added, report.changed, report.removed) == (5, 3, 2)
        assert report.unchanged == len(self.image_by_name) - 8
        self.results["items"] = list_item_rows(self.open_index())
        assert [item[0] for item in self.results["items"]] == sorted(self.image_by_name)

        rerun_report = foveal.index(self.source_location, self.index_location, client=self.cluster)
        assert rerun_report.unchanged == len(self.image_by_name)
        assert rerun_report.snapshot == report.snapshot

    def check_info(self):
        info = self.open_index().info()
        assert (info["items"], info["source"]) == (len(self.image_by_name), self.source_location)
        assert [failure["id"] for failure in info["failures"]] == ["empty.jpg"]
        self.results["blocks"] = info["blocks"]

    def check_maps(self):
        index = self.open_index()
        saliency_hashes = hash_maps(index)
        assert saliency_hashes["red/copy.jpg"] == saliency_hashes["red/000.jpg"]
        assert len(set(saliency_hashes.values())) == len(self.image_by_name) - 1
        self.results["saliency_maps"] = saliency_hashes
        self.results["masks"] = hash_maps(index, "mask")

    def check_search(self):
        index = self.open_index()
        id_matches = index.search(id="red/000.jpg", k=5)
        file_matches = index.search(f"{self.source_location}/green/001.jpg", k=5)
        assert id_matches["id"][0].as_py() == "red/copy.jpg"
        assert file_matches["uri"][0].as_py() == f"{self.source_location}/green/001.jpg"
        self.results["search_by_id"] = list_sorted_rows(id_matches, ["rank", "id", "distance"])
        self.results["search_by_file"] = list_sorted_rows(file_matches, ["rank", "id", "distance"])

    def check_neighbors(self):
        index = self.open_index()
        # The second run into the directory must replace the parts of the first.
        for name in "neighbors.parquet", "neighbors/", "neighbors/":
            output = self.get_output_location(name)
            row_count = index.neighbors(NEIGHBOR_COUNT, out=output, client=self.cluster)
            assert row_count == NEIGHBOR_COUNT * len(self.image_by_name)
        parts = json.loads(self.storage.read_bytes("results/neighbors/_SUCCESS"))["parts"]
        stored_names = self.storage.list_files("results/neighbors")
        assert {name for name in stored_names if name.endswith(".parquet")} == set(parts)
        neighbors = list_neighbors(self.storage.read_table("results/neighbors.parquet"))
        assert list_neighbors(self.storage.read_table("results/neighbors/")) == neighbors
        assert ("red/000.jpg", 1, "red/copy.jpg") in [row[:3] for row in neighbors]
        self.results["neighbors"] = neighbors

    def check_duplicates(self):
        output = self.get_output_location("duplicates.parquet")
        self.open_index().duplicates(out=output, client=self.cluster)
        table = self.storage.read_table("results/duplicates.parquet")
        group_by_id = dict(list_sorted_rows(table, ["id", "group"]))
        assert group_by_id["red/000.jpg"] == group_by_id["red/copy.jpg"]
        self.results["duplicates"] = list_sorted_rows(table, ["id", "group", "keep"])

    def check_train_and_score(self):
        index = self.open_index()
        report = index.train("colors", kernel="linear", client=self.cluster)
        assert set(report["concepts"]) == set(CLASS_COLORS)
        assert report["mean_average_precision"] > 0.95
        index.score("colors", out=self.get_output_location("scores/"), client=self.cluster)
        self.results["scores"] = list_scores(self.storage.read_table("results/scores/"))
        assert len(self.results["scores"]) == len(CLASS_COLORS) * len(self.image_by_name)

    def check_export_and_import(self):
        export_location = self.get_output_location("export.parquet")
        imported_location = self.get_output_location("imported-index")
        assert self.open_index().export(export_location) == len(self.image_by_name)
        assert foveal.import_table(export_location, imported_location) == len(self.image_by_name)
        assert list_item_rows(foveal.open(imported_location)) == self.results["items"]

    def check_large_imported_index(self):
        ids = [f"{i:05d}.jpg" for i in range(LARGE_TABLE_ROW_COUNT)]
        vectors = np.random.default_rng(0).random((len(ids), 4), np.float32)
        # The first and the last item are equal, and they are stored in different row groups.
        vectors[-1] = vectors[0]
        table = pa.table({"id": ids, "gamma": list(vectors)})
        self.storage.write_table("results/large.parquet", table)
        recipe = self.write_local_file("large.toml", LARGE_TABLE_RECIPE)
        location = self.get_output_location("large-index")
        foveal.import_table(self.get_output_location("large.parquet"), location, recipe)

        index = foveal.open(location, warm=False)
        np.testing.assert_array_equal(index.array("gamma").compute(scheduler="sync"), vectors)
        assert index.search(id=ids[-1], k=1)["id"].to_pylist() == [ids[0]]
        neighbors = list_neighbors(index.neighbors(1, client=self.cluster))
        assert (neighbors[0][2], neighbors[-1][2]) == (ids[-1], ids[0])
        assert not index.verify(client=self.cluster).damaged
        self.results["large_index_neighbors"] = neighbors

    def check_attach_and_detach(self):
        ids = sorted(self.image_by_name)
        vectors = np.random.default_rng(1).random((len(ids), 6), np.float32)
        table = pa.table({"id": ids, "embedding": list(vectors)})
        self.storage.write_table("results/vectors.parquet", table)
        vectors_location = self.get_output_location("vectors.parquet")

        self.open_index().attach("embedding", vectors_location, client=self.cluster)
        stored_table = self.open_index().table(["id", "embedding"]).sort_by("id")
        assert stored_table["embedding"].to_pylist() == vectors.tolist()

        self.open_index().detach("embedding")
        assert self.open_index().info()["blocks"] == self.results["blocks"]

    def check_weights_tune_and_evaluate(self):
        # The background is random, so tuning must improve on a large weight for it.
        self.open_index().set_weights({"bg_s": 50})
        index = self.open_index()
        assert {block["name"]: block["weight"] for block in index.info()["blocks"]}["bg_s"] == 50
        untuned_metrics = foveal.evaluate.retrieval(index, k=[12], client=self.cluster)[
            "without_query"
        ]

        report = index.tune(client=self.cluster)
        assert report["stored"]
        index = self.open_index()
        tuned_metrics = foveal.evaluate.retrieval(index, k=[12], client=self.cluster)[
            "without_query"
        ]
        assert tuned_metrics["precision@12"] > untuned_metrics["precision@12"]
        self.results["tuned_weights"] = sorted(report["weights"].items())
        self.results["retrieval"] = sorted(tuned_metrics.items())

    def check_report(self):
        self.open_index().report(self.get_output_location("report.html"), client=self.cluster)
        html = self.storage.read_bytes("results/report.html").decode()
        # Thumbnails and map overlays are JPEG images, and placeholders are SVG images.
        media_types = re.findall(r'<img[^>]* src="data:([^;]+);', html)
        assert set(media_types) == {"image/jpeg"}
        assert 'alt="Saliency"' in html
        assert 'alt="Foreground"' in html
        self.results["report_image_count"] = len(media_types)

    def check_restore(self):
        history = self.open_index().history()
        self.results["history"] = [(entry["operation"], entry["items"]) for entry in history]
        assert [entry["snapshot"] for entry in history] == list(range(1, len(history) + 1))

        foveal.restore(self.index_location, 1)
        assert list_item_rows(self.open_index()) == self.results["first_items"]
        foveal.restore(self.index_location, history[-1]["snapshot"])
        assert list_item_rows(self.open_index()) == self.results["items"]

    def check_compact_and_gc(self):
        # Compaction moves the maps of small groups, and these additions span two chunks of one.
        self.delete_images([f"green/{i}.jpg" for i in range(100, 170)])
        self.put_images({f"red/new-{i}.jpg": make_class_jpeg(7000 + i, "red") for i in range(70)})
        foveal.index(self.source_location, self.index_location, client=self.cluster)
        index = self.open_index()
        expected_items, expected_maps = list_item_rows(index), hash_maps(index)
        map_files_before = self.storage.list_files("index/maps")

        compact_report = index.compact(client=self.cluster)
        assert compact_report.files_before > compact_report.files_after == 1
        first_report = self.open_index().gc(keep_days=0, grace_hours=0)
        second_report = self.open_index().gc(keep_days=0, grace_hours=0)
        assert first_report.deleted == 0
        assert second_report.deleted == first_report.marked > 0

        index = self.open_index()
        assert map_files_before - self.storage.list_files("index/maps")
        assert index.history()[0]["snapshot"] >= compact_report.snapshot
        assert list_item_rows(index) == expected_items
        assert hash_maps(index) == expected_maps
        assert not index.verify(client=self.cluster).damaged
        self.results["compacted_maps"] = expected_maps

    def check_job_with_cleanup(self):
        self.delete_images([f"blue/{i}.jpg" for i in range(100, 170)])
        self.put_images({"green/new.jpg": make_class_jpeg(8000, "green")})
        job_file = self.write_local_file("job.toml", JOB_TEMPLATE.format(root=self.storage.root))

        report = foveal.run(job_file, client=self.cluster)

        assert report["status"] == "done", report
        assert json.loads(self.storage.read_bytes("results/job/run.json"))["status"] == "done"
        cleanup_step = report["steps"][-1]
        assert cleanup_step["files_before"] > cleanup_step["files_after"] == 1
        index = self.open_index()
        assert hash_maps(index).keys() == self.image_by_name.keys()
        assert not index.verify(client=self.cluster).damaged
        neighbors = list_neighbors(self.storage.read_table("results/job/neighbors/"))
        assert len(neighbors) == NEIGHBOR_COUNT * len(self.image_by_name)
        self.results["job_neighbors"] = neighbors
        self.results["job_scores"] = list_scores(
            self.storage.read_table("results/job/scores.parquet")
        )

    def check_saliency(self):
        output = self.get_output_location("saliency")
        report = foveal.write_saliency(f"{self.source_location}/blue", output, client=self.cluster)
        expected_names = {
            name.removeprefix("blue/").replace(".jpg", ".png")
            for name in self.image_by_name
            if name.startswith("blue/")
        }
        assert (report["written"], report["failures"]) == (len(expected_names), [])
        stored_names = self.storage.list_files("results/saliency")
        assert {name for name in stored_names if name.endswith(".png")} == expected_names
        png_data = self.storage.read_bytes("results/saliency/000.png")
        self.results["saliency_png"] = hash_bytes(png_data)


def run_command_suite(storage, local_directory):
    # With one worker, the first run has one partition, which is large enough to fill a shard.
    with foveal.computing(workers=1) as cluster:
        return CommandSuite(storage, local_directory, cluster).run_all_commands()


def create_scoped_user(server, bucket):
    headings = {"photos": "Read a prefix", "index": "Write a prefix", "results": "Write a prefix"}
    return create_user(server, make_policy(bucket.name, headings))


@pytest.fixture(scope="module")
def disk_results(tmp_path_factory):
    root = tmp_path_factory.mktemp("storage")
    storage = Storage(LocalFileSystem(auto_mkdir=True), str(root))
    return run_command_suite(storage, tmp_path_factory.mktemp("local"))


@pytest.fixture(scope="module")
def minio_results(minio, tmp_path_factory):
    # The bucket's file system connects now, so it keeps the root credentials.
    bucket = minio.create_bucket()
    credentials = create_scoped_user(minio, bucket)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials.access_key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials.secret_key)
        set_s3_endpoint(minio.endpoint, monkeypatch.setenv)
        try:
            storage = Storage(bucket.fs, bucket.url)
            return run_command_suite(storage, tmp_path_factory.mktemp("local"))
        finally:
            # This clears the cached clients, which hold the scoped user's credentials.
            set_s3_endpoint(minio.endpoint, monkeypatch.setenv)


@pytest.mark.parametrize("backend", ["disk", "minio"])
def test_command_suite_succeeds(backend, request):
    results = request.getfixturevalue(f"{backend}_results")
    assert len(results["items"]) > 1_100


def test_command_suite_returns_same_results_on_disk_and_minio(minio_results, disk_results):
    assert minio_results.keys() == disk_results.keys()
    for name, expected in disk_results.items():
        assert minio_results[name] == expected, name


def test_prefix_policy_denies_access_outside_its_prefixes(minio):
    bucket = minio.create_bucket({"a.jpg": b"a"})
    bucket.put_objects({"b.jpg": b"b"}, "private/")
    credentials = create_scoped_user(minio, bucket)
    filesystem = fsspec.filesystem(
        "s3",
        endpoint_url=minio.endpoint,
        key=credentials.access_key,
        secret=credentials.secret_key,
    )

    def call_s3(operation, **parameters):
        return filesystem.call_s3(operation, Bucket=bucket.name, **parameters)

    assert call_s3("head_object", Key="photos/a.jpg")["ContentLength"] == 1
    call_s3("put_object", Key="index/c", Body=b"c")
    assert call_s3("list_objects_v2", Prefix="index/")["KeyCount"] == 1
    for operation, parameters in [
        ("head_object", {"Key": "private/b.jpg"}),
        ("head_object", {"Key": "photos"}),
        ("put_object", {"Key": "photos/c.jpg", "Body": b"c"}),
        ("list_objects_v2", {"Prefix": ""}),
        ("list_objects_v2", {"Prefix": "photos"}),
    ]:
        with pytest.raises(PermissionError):
            call_s3(operation, **parameters)
