"""Synthetic test videos: frames rendered from images, transitions between them, and an encoder."""

import io
from fractions import Fraction
from itertools import chain

import av
import cv2
import numpy as np


def make_ellipse_image(seed, height=144, width=256):
    """Return an RGB image of colored ellipses of many sizes. The image depends on `seed`."""
    rng = np.random.default_rng(seed)
    palette = rng.integers(40, 216, 3) + rng.integers(-70, 70, (200, 3))
    palette = palette.clip(30, 255).tolist()
    rgb = np.full((height, width, 3), palette[0], np.uint8)
    for i, color in enumerate(palette):
        center = int(rng.integers(width)), int(rng.integers(height))
        axes = (rng.uniform(0.2, 1, 2) * width / (3 + i / 8)).astype(int).tolist()
        cv2.ellipse(rgb, center, axes, rng.uniform(0, 180), 0, 360, color, -1, cv2.LINE_AA)
    return rgb


def make_shot_frames(image, frame_count=25, size=(160, 96), pan=0.002, zoom=1.0):
    """Return frames of (width, height) `size` from a simulated camera that moves over `image`.

    From one frame to the next, the camera moves by `pan` frame widths and magnifies by `zoom`.
    """
    width, height = size
    initial_scale = 1.1 * max(width / image.shape[1], height / image.shape[0])
    frames = []
    for index in range(frame_count):
        scale = initial_scale * zoom**index
        left = (image.shape[1] * scale - width) / 2 + pan * width * (index - frame_count / 2)
        top = (image.shape[0] * scale - height) / 2
        transform = np.array([[scale, 0, -left], [0, scale, -top]])
        frames.append(cv2.warpAffine(image, transform, size, borderMode=cv2.BORDER_REFLECT))
    return frames


def join_with_dissolve(before, after, length):
    """Concatenate two lists of frames, blending an overlap of `length` frames."""
    weights = np.arange(1, length + 1) / (length + 1)
    blended_frames = [
        cv2.addWeighted(old, 1 - weight, new, weight, 0)
        for old, new, weight in zip(before[-length:], after, weights, strict=False)
    ]
    return before[:-length] + blended_frames + after[length:]


def join_with_fade(before, after, length, blank_count=2, gray_level=0):
    """Fade out over `length` frames, show `blank_count` frames of `gray_level`, and fade in."""
    blank_frames = [np.full_like(before[0], gray_level)] * (2 * length + blank_count)
    return join_with_dissolve(join_with_dissolve(before, blank_frames, length), after, length)


def join_with_wipe(before, after, length):
    """Concatenate two lists of frames with a left-to-right wipe of `length` frames."""
    edges = np.arange(1, length + 1) * before[0].shape[1] // (length + 1)
    split_frames = [
        np.hstack([new[:, :edge], old[:, edge:]])
        for old, new, edge in zip(before[-length:], after, edges, strict=False)
    ]
    return before[:-length] + split_frames + after[length:]


def add_flash(frames, start, length=1, gain=1.6, offset=70):
    """Return `frames` with `length` frames from `start` brightened to `gain` × value + `offset`."""
    stop = start + length
    bright = [cv2.convertScaleAbs(frame, alpha=gain, beta=offset) for frame in frames[start:stop]]
    return frames[:start] + bright + frames[stop:]


def encode_video(
    frames,
    format="mp4",
    codec="libx264",
    frame_rate=25,
    *,
    pixel_format="yuv420p",
    timestamps=None,
    audio_seconds=0.0,
    codec_options=None,
    muxer_options=None,
    configure_stream=None,
):
    """Return the bytes of a video file that holds the RGB `frames`.

    `timestamps` are presentation times in units of 1 / `frame_rate`. `audio_seconds` is the length
    of a silent audio stream. `configure_stream` is called with the video stream and may set tags.
    """
    frames = iter(frames)
    first_frame = next(frames)
    file = io.BytesIO()
    with av.open(file, "w", format=format, options=muxer_options or {}) as container:
        default_options = {"preset": "veryfast", "crf": "20"} if codec == "libx264" else {}
        options = default_options | (codec_options or {})
        stream = container.add_stream(codec, rate=frame_rate, options=options)
        context = stream.codec_context
        context.height, context.width = first_frame.shape[:2]
        context.pix_fmt, context.thread_count = pixel_format, 1
        if configure_stream:
            configure_stream(stream)
        if audio_seconds:
            add_silent_audio(container, audio_seconds)
        for index, rgb in enumerate(chain([first_frame], frames)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            frame.pts = timestamps[index] if timestamps else index
            frame.time_base = 1 / Fraction(frame_rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def add_silent_audio(container, seconds):
    """Add an audio stream with `seconds` of silence to the output `container`."""
    codec = "aac" if container.format.name in {"mp4", "mov", "flv", "ipod"} else "mp2"
    stream = container.add_stream(codec, rate=48000, layout="mono")
    samples = np.zeros((1, round(48000 * seconds)), np.int16)
    frame = av.AudioFrame.from_ndarray(samples, format="s16", layout="mono")
    frame.sample_rate, frame.pts = 48000, 0
    container.mux(stream.encode(frame) + stream.encode())


def make_slideshow_video(images, frame_count=25, size=(160, 96), **encoder_options):
    """Return an encoded video with one slowly panning shot of `frame_count` frames per image."""
    shots = (make_shot_frames(image, frame_count, size) for image in images)
    return encode_video(chain.from_iterable(shots), **encoder_options)
