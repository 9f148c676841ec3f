"""Accuracy, CPU time and memory of shot detection, compared with PySceneDetect."""

import subprocess
import sys
from collections import Counter
from functools import partial

import av
import cv2
import numpy as np

from foveal.media.video import read_shots
from foveal.media.video_decoder import VideoDecoder
from foveal.metrics.shots import score_boundaries
from foveal.sources.shot_lists import read_shot_list, read_transitions
from tests.benchmarks.measurement_tools import measure_command, measure_foveal
from tests.benchmarks.splices import make_spliced_sequence
from tests.benchmarks.workloads import install_baseline_programs, remove_directory
from tests.media.clips import encode_video

FRAME_RATE = 25
# Each resolution has a frame size and a bit rate that is typical for web video.
RESOLUTIONS = {"360p": ((640, 360), "800k"), "1080p": ((1920, 1080), "5M")}
# These are 750 frames of street scenes, animation, film and news.
FRAME_COUNT_BY_CLIP = {
    "video/bikes": 250,
    "video/bigbuckbunny": 132,
    "video/issue-134-rotate": 240,
    "shots/news": 128,
}
DECODE_SCRIPT = """
import av, sys
container = av.open(sys.argv[1])
container.streams.video[0].codec_context.thread_count = 1
for frame in container.decode(video=0): pass
"""


def run_benchmark(data_directory, scratch_directory):
    """Yield the result rows of all four measurements."""
    yield from measure_accuracy(data_directory, scratch_directory)
    yield from measure_deblocking_error(data_directory, scratch_directory)
    yield from measure_speed(data_directory, scratch_directory)
    yield from measure_memory(data_directory, scratch_directory)


def measure_accuracy(data_directory, scratch_directory, sequence_count=24):
    """Yield each detector's precision, recall and F1 on broadcast clips and spliced sequences."""
    broadcast_ground_truth = {
        path: read_transitions(path.with_suffix(".csv").read_bytes(), path.stem)
        for path in sorted((data_directory / "shots").glob("*.mp4"))
    }
    spliced_ground_truth = {}
    for seed in range(sequence_count):
        frames, transitions = make_spliced_sequence(data_directory, "report", seed)
        path = scratch_directory / f"spliced-{seed}.mp4"
        path.write_bytes(encode_video(frames, codec_options={"crf": "26"}))
        spliced_ground_truth[path] = transitions
    detectors = {
        "foveal": _detect_with_foveal,
        "PySceneDetect": partial(_detect_with_pyscenedetect, scratch_directory),
    }
    data_sets = {"broadcast": broadcast_ground_truth, "spliced": spliced_ground_truth}
    for data_set, ground_truth in data_sets.items():
        for tool, detect_boundaries in detectors.items():
            scores = _compute_micro_averaged_scores(detect_boundaries, ground_truth)
            yield {"footage": data_set, "tool": tool} | scores


def measure_deblocking_error(data_directory, scratch_directory):
    """Yield each clip's lowest PSNR between Foveal's frames and fully deblocked frames."""
    for path in sorted((data_directory / "shots").glob("*.mp4")):
        with open(path, "rb") as file, VideoDecoder(file) as decoder, av.open(path) as container:
            pairs = zip(decoder.decode_frames(), container.decode(video=0), strict=True)
            min_psnr = min(
                cv2.PSNR(frame.pixels.to_ndarray(), reference.to_ndarray())
                for frame, reference in pairs
            )
        yield {"clip": path.stem, "worst frame, dB": min_psnr}


def measure_speed(data_directory, scratch_directory, minutes=10):
    """Yield each tool's throughput and peak memory at each resolution."""
    scenedetect = install_baseline_programs(scratch_directory) / "scenedetect"
    index_root, second_index_root = scratch_directory / "index", scratch_directory / "second"
    # This untimed run compiles the kernels.
    measure_foveal("index", data_directory / "video", "--to", remove_directory(index_root))
    for resolution in RESOLUTIONS:
        path, frame_count = _write_long_video(
            data_directory, scratch_directory, resolution, minutes
        )
        costs = {
            "bare decoding": measure_command(sys.executable, "-c", DECODE_SCRIPT, path),
            "foveal shots": measure_foveal("shots", path, "--json"),
            "foveal index": measure_foveal(
                "index", path.parent, "--to", remove_directory(index_root)
            ),
            "foveal index, with a vocabulary": measure_foveal(
                "index",
                path.parent,
                "--to",
                remove_directory(second_index_root),
                "--like",
                index_root,
            ),
            "PySceneDetect": measure_command(scenedetect, "-q", "-i", path, "detect-adaptive"),
        }
        for tool, cost in costs.items():
            yield {
                "video": f"{minutes} min of {resolution}",
                "tool": tool,
                "frames per CPU-second": round(frame_count / cost.cpu_seconds),
                "× bare decoding": cost.cpu_seconds / costs["bare decoding"].cpu_seconds,
                "peak MiB": cost.peak_mib,
            }


def measure_memory(data_directory, scratch_directory, durations_minutes=(10, 120)):
    """Yield the peak memory of `foveal shots` and `foveal index` for videos of each duration."""
    for minutes in durations_minutes:
        path, _ = _write_long_video(data_directory, scratch_directory, "360p", minutes)
        shots_cost = measure_foveal("shots", path, "--json")
        index_cost = measure_foveal(
            "index", path.parent, "--to", remove_directory(scratch_directory / "index")
        )
        yield {
            "minutes of 360p": minutes,
            "shots, MiB": shots_cost.peak_mib,
            "index, MiB": index_cost.peak_mib,
        }


def _compute_micro_averaged_scores(detect_boundaries, ground_truth):
    """Score a detector on all videos together. `ground_truth` maps each path to its transitions."""
    counts, detected_by_kind, total_by_kind = Counter(), Counter(), Counter()
    for path, transitions in ground_truth.items():
        boundaries = detect_boundaries(path)
        counts.update(score_boundaries(boundaries, [transition[:2] for transition in transitions]))
        # Only the transitions of spliced sequences have a third element, the kind.
        for first_frame, last_frame, *kinds in transitions:
            total_by_kind.update(kinds)
            if score_boundaries(boundaries, [(first_frame, last_frame)])["correct"]:
                detected_by_kind.update(kinds)
    scores = {
        "transitions": counts["transitions"],
        "precision": round(counts["correct"] / counts["found"], 3),
        "recall": round(counts["correct"] / counts["transitions"], 3),
        "F1": round(2 * counts["correct"] / (counts["found"] + counts["transitions"]), 3),
    }
    for kind in sorted(total_by_kind):
        scores[f"{kind}s found"] = f"{detected_by_kind[kind]}/{total_by_kind[kind]}"
    return scores


def _detect_with_foveal(path):
    with open(path, "rb") as file:
        return [shot.first_frame for shot in read_shots(file, 64)][1:]


def _detect_with_pyscenedetect(scratch_directory, path):
    scenedetect = install_baseline_programs(scratch_directory) / "scenedetect"
    output_name = "scenes.csv"
    options = ["-q", "-i", path, "-o", scratch_directory]
    commands = ["detect-adaptive", "list-scenes", "-f", output_name]
    subprocess.run([scenedetect, *options, *commands], check=True)
    shots = read_shot_list((scratch_directory / output_name).read_bytes(), output_name)
    return [shot.first_frame for shot in shots[1:]]


def _write_long_video(data_directory, scratch_directory, resolution, minutes):
    """Repeat the packets of a 30-second clip for `minutes`. Return the path and the frame count."""
    clip_path = scratch_directory / f"{resolution}.mp4"
    output_path = scratch_directory / f"{resolution}-{minutes}" / "video.mp4"
    output_path.parent.mkdir(exist_ok=True)
    if not clip_path.exists():
        size, bit_rate = RESOLUTIONS[resolution]
        frames = _read_clip_frames(data_directory, size)
        options = {"maxrate": bit_rate, "bufsize": bit_rate, "crf": "16"}
        clip_path.write_bytes(encode_video(frames, frame_rate=FRAME_RATE, codec_options=options))
    frame_count = 0
    with av.open(clip_path) as source, av.open(output_path, "w") as target:
        input_stream = source.streams.video[0]
        output_stream = target.add_stream_from_template(input_stream)
        while frame_count < minutes * 60 * FRAME_RATE:
            offset = round(frame_count / FRAME_RATE / input_stream.time_base)
            source.seek(0)
            for packet in source.demux(input_stream):
                if packet.size:
                    packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                    packet.stream = output_stream
                    target.mux(packet)
                    frame_count += 1
    return output_path, frame_count


def _read_clip_frames(data_directory, size):
    """Yield frames resized to `size`, with noise to replace the detail that resizing loses."""
    width, height = size
    noise = np.random.default_rng(0).integers(0, 6, (height + 64, width, 3), np.uint8)
    for name, frame_count in FRAME_COUNT_BY_CLIP.items():
        with av.open(data_directory / f"{name}.mp4") as container:
            for index, frame in zip(range(frame_count), container.decode(video=0), strict=False):
                rgb = cv2.resize(frame.to_ndarray(format="rgb24"), size)
                top = index * 29 % 64  # A different crop of the noise is added to each frame.
                yield cv2.add(rgb, noise[top : top + height])
