"""The cost of a scheduled run when few files have changed, on disk and on S3. It needs `minio`."""

import json
import sys
from collections import Counter
from contextlib import closing, contextmanager

from tests.benchmarks.measurement_tools import measure_command, measure_foveal
from tests.benchmarks.workloads import make_linked_images, remove_directory
from tests.support.proxy import Proxy
from tests.support.services import S3Server, set_s3_endpoint

WARM_UP_FILE_COUNT = 20
#: One file in this many is modified.
CHANGE_INTERVAL = 100
ADDED_LATENCY_MS = 30
S3FS_LISTING_SCRIPT = "import s3fs, sys; s3fs.S3FileSystem().find(sys.argv[1], detail=True)"
S3FS_DOWNLOAD_SCRIPT = """
import s3fs, sys
fs = s3fs.S3FileSystem(max_concurrency=1)
fs.cat_ranges(fs.find(sys.argv[1]), None, None, batch_size=32, on_error="raise")
"""


def run_benchmark(data_directory, scratch_directory):
    for benchmark in (
        measure_disk_runs,
        measure_unchanged_s3_run,
        measure_first_s3_run,
        measure_planning_memory,
    ):
        yield from benchmark(data_directory, scratch_directory)


def measure_disk_runs(data_directory, scratch_directory, file_count=100_000):
    """Measure a first run, a run with no change, and a run with 1% of the files modified."""
    warm_up_source = make_linked_images(
        data_directory, scratch_directory, "thumbnails", WARM_UP_FILE_COUNT
    )
    measure_foveal("index", warm_up_source, "--to", remove_directory(scratch_directory / "index"))
    source = make_linked_images(data_directory, scratch_directory, "thumbnails", file_count)
    arguments = "index", source, "--to", remove_directory(scratch_directory / "nightly"), "--json"
    first_run = measure_foveal(*arguments)
    unchanged_run = measure_foveal(*arguments)
    assert json.loads(unchanged_run.output)["snapshot"] == 1
    for path in sorted(source.rglob("*.jpg"))[::CHANGE_INTERVAL]:
        content = path.read_bytes()
        path.unlink()  # Writing to the hard link would modify the other links too.
        path.write_bytes(content)
    changed_run = measure_foveal(*arguments)
    assert json.loads(changed_run.output)["changed"] == file_count // CHANGE_INTERVAL
    runs = {"first run": first_run, "nothing changed": unchanged_run, "1% changed": changed_run}
    for name, measurement in runs.items():
        extra_fraction = (
            measurement.wall_seconds - unchanged_run.wall_seconds
        ) / first_run.wall_seconds
        yield {
            f"{file_count:,} files": name,
            "wall s": measurement.wall_seconds,
            "CPU s": measurement.cpu_seconds,
            "wall time above the unchanged run, % of first run": 100 * extra_fraction,
        }


def measure_unchanged_s3_run(data_directory, scratch_directory, object_count=50_000):
    """Compare a run that finds no change with only listing the objects with s3fs."""
    local_source = make_linked_images(data_directory, scratch_directory, "thumbnails", object_count)
    with serve_on_s3(local_source, scratch_directory) as (_, bucket_url):
        source = f"{bucket_url}/photos"
        arguments = "index", source, "--to", f"{bucket_url}/index"
        measure_foveal(*arguments, "--recipe", "sacm")
        unchanged_run = measure_foveal(*arguments)
        listing = measure_command(sys.executable, "-c", S3FS_LISTING_SCRIPT, source)
    yield {
        f"{object_count:,} objects, nothing changed, wall s": unchanged_run.wall_seconds,
        "s3fs listing only, wall s": listing.wall_seconds,
        "ratio": unchanged_run.wall_seconds / listing.wall_seconds,
    }


def measure_first_s3_run(data_directory, scratch_directory, object_count=10_000):
    """Compare a first run on S3 with one on disk, and with one under added request latency."""
    local_source = make_linked_images(data_directory, scratch_directory, "thumbnails", object_count)
    with serve_on_s3(local_source, scratch_directory) as (server, bucket_url):
        source, local_index = f"{bucket_url}/photos", remove_directory(scratch_directory / "index")
        measurements = {
            "index on disk": measure_foveal("index", local_source, "--to", local_index),
            "index on S3": measure_foveal("index", source, "--to", f"{bucket_url}/index"),
            "s3fs download only": measure_command(
                sys.executable, "-c", S3FS_DOWNLOAD_SCRIPT, source
            ),
        }
        for name, measurement in measurements.items():
            yield {
                f"{object_count:,} thumbnails": name,
                "wall s": measurement.wall_seconds,
                "CPU s": measurement.cpu_seconds,
            }
        rate_by_latency = {}
        for latency_ms in (0, ADDED_LATENCY_MS):
            arguments = "index", source, "--to", f"{bucket_url}/index-{latency_ms}"
            with closing(Proxy(server.port, latency_ms / 1000)) as proxy:
                measurement = measure_foveal(*arguments, env={"AWS_ENDPOINT_URL": proxy.endpoint})
            rate_by_latency[latency_ms] = object_count / measurement.wall_seconds
            request_counts = Counter(method for method, _ in proxy.requests)
            yield {
                "added latency per request, ms": latency_ms,
                "images per s": rate_by_latency[latency_ms],
                "relative rate": rate_by_latency[latency_ms] / rate_by_latency[0],
                **dict(sorted(request_counts.items())),
            }


def measure_planning_memory(data_directory, scratch_directory, file_count=5_000_000):
    """Measure the peak memory of a dry run over a simulated listing of `file_count` files."""
    directory = remove_directory(scratch_directory / "planning")
    measurement = measure_command(
        sys.executable, "-m", "tests.benchmarks.planning", directory, file_count
    )
    yield {
        "files planned": file_count,
        "peak MiB": measurement.peak_mib,
        "target MiB": 2048,
        "plan": measurement.output.strip(),
    }


@contextmanager
def serve_on_s3(source, scratch_directory):
    """Start MinIO, make it the S3 endpoint, and upload `source` to `photos/` in a new bucket.

    `source` is a directory with one level of subdirectories. This yields the server and the
    bucket's URL.
    """
    server = S3Server(remove_directory(scratch_directory / "minio"))
    try:
        set_s3_endpoint(server.endpoint)
        bucket = server.create_bucket()
        for directory in sorted(source.iterdir()):
            contents = {path.name: path.read_bytes() for path in directory.iterdir()}
            bucket.put_objects(contents, f"photos/{directory.name}/")
        yield server, bucket.url
    finally:
        server.stop()
