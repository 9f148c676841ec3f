import io
from functools import cache

import av
import numpy as np
import pytest

from foveal.errors import DecodeError, InvalidInputError, UnknownFormatError
from foveal.media.video import read_frame_at, read_shots
from tests.media.clips import (
    add_silent_audio,
    encode_video,
    make_ellipse_image,
    make_shot_frames,
    make_slideshow_video,
)
from tests.media.image_files import encode_image

IMAGES = [make_ellipse_image(seed) for seed in range(3)]
EXPECTED_FRAME_RANGES = [(0, 24), (25, 49), (50, 74)]
HIGH_BIT_RATE = {"b": "1M"}
MPEGTS_PACKET_BYTES = 188
# These are the arguments of `encode_video` for each kind of file.
VARIANTS = {
    "mp4": {},
    "fragmented mp4": {
        "muxer_options": {"movflags": "frag_keyframe"},
        "codec_options": {"g": "10"},
    },
    "mp4 open gop": {"codec_options": {"x264-params": "open-gop=1:keyint=10:scenecut=0"}},
    "mp4 10 bits": {"pixel_format": "yuv420p10le"},
    "mp4 av1": {"codec": "libsvtav1", "codec_options": {"preset": "12"}},
    "mov rgb": {"format": "mov", "codec": "qtrle", "pixel_format": "rgb24"},
    "mkv": {"format": "matroska", "codec_options": {"g": "10"}},
    "mkv no duration": {"format": "matroska", "muxer_options": {"live": "1"}},
    "webm": {
        "format": "webm",
        "codec": "libvpx",
        "codec_options": {"cpu-used": "16"} | HIGH_BIT_RATE,
    },
    "avi": {"format": "avi", "codec": "mpeg4", "codec_options": {"bf": "2"} | HIGH_BIT_RATE},
    "avi h264": {"format": "avi"},
    "avi full range": {
        "format": "avi",
        "codec": "mjpeg",
        "pixel_format": "yuvj422p",
        "codec_options": {"qmax": "3"},
    },
    "ts": {"format": "mpegts", "codec_options": {"g": "10"}},
    "ps": {"format": "mpeg", "codec": "mpeg2video", "codec_options": {"bf": "2"} | HIGH_BIT_RATE},
    "m2ts": {"format": "mpegts", "muxer_options": {"mpegts_m2ts_mode": "1"}},
    "mxf": {"format": "mxf", "codec": "mpeg2video", "codec_options": HIGH_BIT_RATE},
    "flv": {"format": "flv"},
    "wmv": {"format": "asf", "codec": "wmv2", "codec_options": HIGH_BIT_RATE},
    "raw h264": {"format": "h264"},
}


@cache
def make_video(variant):
    """Return the bytes of a video with three shots of one second each."""
    return make_slideshow_video(IMAGES, **VARIANTS[variant])


def make_audio_file(format, cover_art=None):
    file = io.BytesIO()
    with av.open(file, "w", format=format) as container:
        if cover_art is not None:
            stream = container.add_stream("png")
            context = stream.codec_context
            context.height, context.width, context.pix_fmt = *cover_art.shape[:2], "rgb24"
            stream.disposition = av.stream.Disposition.attached_pic.value
        add_silent_audio(container, 1)
        if cover_art is not None:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cover_art)) + stream.encode())
    return file.getvalue()


def remux_video(data, format, offset_seconds=0, output_path=None, muxer_options=None):
    """Copy the video packets of `data` to a new container, adding `offset_seconds` to their times.

    Return the bytes of the new file, unless it is written to `output_path`.
    """
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source:
        input_stream = source.streams.video[0]
        offset = round(offset_seconds / input_stream.time_base)
        with av.open(output_path or file, "w", format, options=muxer_options or {}) as target:
            output_stream = target.add_stream_from_template(input_stream)
            for packet in source.demux(input_stream):
                if packet.size:
                    packet.pts += offset
                    packet.dts += offset
                    packet.stream = output_stream
                    target.mux(packet)
    return file.getvalue()


def read_all_shots(data):
    return list(read_shots(io.BytesIO(data), None))


def get_frame_ranges(shots):
    return [(shot.first_frame, shot.last_frame) for shot in shots]


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_shots_returns_same_shots_times_and_keyframes_for_every_variant(variant):
    shots = read_all_shots(make_video(variant))
    assert get_frame_ranges(shots) == EXPECTED_FRAME_RANGES
    times = [(shot.start, shot.end) for shot in shots]
    np.testing.assert_allclose(times, [(0, 1), (1, 2), (2, 3)], atol=0.025)
    for shot, image in zip(shots, IMAGES, strict=True):
        expected = make_shot_frames(image)[shot.keyframe - shot.first_frame]
        assert np.abs(shot.rgb.astype(int) - expected).mean() < 10
        frame = read_frame_at(io.BytesIO(make_video(variant)), (shot.keyframe + 0.8) / 25, None)
        np.testing.assert_array_equal(frame, shot.rgb)


@pytest.mark.parametrize("variant", ["mp4", "mkv", "avi", "ts", "ps", "flv", "wmv"])
@pytest.mark.parametrize("audio_seconds", [1, 3, 6])
def test_read_shots_accepts_audio_shorter_or_longer_than_video(variant, audio_seconds):
    shots = read_all_shots(
        make_slideshow_video(IMAGES, audio_seconds=audio_seconds, **VARIANTS[variant])
    )
    assert get_frame_ranges(shots) == EXPECTED_FRAME_RANGES
    np.testing.assert_allclose([shot.start for shot in shots], [0, 1, 2], atol=0.1)


@pytest.mark.parametrize(
    "variant", ["mp4", "mov rgb", "mkv", "webm", "avi", "avi h264", "avi full range", "flv", "wmv"]
)
@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.8])
def test_read_shots_rejects_truncated_video_that_declares_its_length(variant, fraction):
    data = make_video(variant)
    with pytest.raises(DecodeError, match="truncated"):
        read_all_shots(data[: int(fraction * len(data))])


def test_read_shots_rejects_truncated_faststart_mp4_before_decoding(tmp_path):
    path = tmp_path / "faststart.mp4"
    muxer_options = {"movflags": "faststart"}
    remux_video(make_video("mp4"), "mp4", output_path=str(path), muxer_options=muxer_options)
    assert len(read_all_shots(path.read_bytes())) == 3
    with pytest.raises(DecodeError, match="index points past"):
        next(read_shots(io.BytesIO(path.read_bytes()[:-10]), None))


@pytest.mark.parametrize("variant", ["mp4", "mkv", "ts", "avi"])
def test_read_shots_rejects_video_with_zeroed_range(variant):
    data = bytearray(make_video(variant))
    data[len(data) // 2 : len(data) // 2 + 2000] = bytes(2000)
    with pytest.raises(DecodeError, match=r"corrupt|truncated"):
        read_all_shots(data)


@pytest.mark.parametrize("variant", ["mp4", "mkv", "ts", "avi", "flv"])
def test_read_shots_returns_shots_or_decode_error_after_random_corruption(variant):
    rng = np.random.default_rng(0)
    for _ in range(12):
        data = np.frombuffer(make_video(variant), np.uint8).copy()
        max_offset = rng.choice([500, len(data)])  # Offsets count from either end of the file.
        data[rng.integers(-max_offset, max_offset, 8)] = rng.integers(256, size=8)
        try:
            assert read_all_shots(data.tobytes())
        except DecodeError:
            continue


@pytest.mark.parametrize(
    "make_content",
    [
        lambda: b"",
        lambda: b"Minutes of the meeting.\n" * 500,
        lambda: b"Gardens".ljust(MPEGTS_PACKET_BYTES) * 3,  # "G" is the sync byte of MPEG-TS.
        lambda: b"<!DOCTYPE html><html><body>Not found</body></html>",
        lambda: np.random.default_rng(0).bytes(50_000),
        lambda: make_audio_file("mp4"),
        lambda: make_audio_file("mp2"),
        lambda: make_audio_file("matroska"),
        lambda: make_audio_file("mp4", cover_art=IMAGES[0]),
        lambda: encode_image(IMAGES[0], "JPEG"),
        lambda: encode_image(IMAGES[0], "GIF"),
        lambda: encode_image(IMAGES[0], "AVIF"),
    ],
)
@pytest.mark.parametrize("file_name", ["clip.mp4", "notes.txt"])
def test_read_shots_reports_unknown_format_regardless_of_name(make_content, file_name, tmp_path):
    (tmp_path / file_name).write_bytes(make_content())
    with open(tmp_path / file_name, "rb") as file, pytest.raises(UnknownFormatError):
        next(read_shots(file, None))


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nreal.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_read_shots_does_not_open_file_named_in_playlist(playlist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.ts").write_bytes(make_video("ts"))
    with pytest.raises(UnknownFormatError):
        read_all_shots(playlist.encode())


def test_read_shots_rejects_frames_over_size_limit(monkeypatch):
    with pytest.raises(DecodeError):
        read_all_shots(b"YUV4MPEG2 W10000 H10000 F25:1 C420\nFRAME\n" + bytes(1000))
    monkeypatch.setattr("foveal.media.containers._MAX_FRAME_PIXELS", 100 * 96)
    with pytest.raises(DecodeError, match="160×96"):
        read_all_shots(make_video("mp4"))


def test_read_shots_accepts_metadata_that_is_not_utf8():
    assert len(read_all_shots(make_video("avi").replace(b"Lavf", b"Caf\xe9", 1))) == 3


def test_read_shots_propagates_io_error():
    class FailingFile(io.BytesIO):
        def read(self, size=-1):
            raise ConnectionError("connection lost")

    with pytest.raises(ConnectionError):
        next(read_shots(FailingFile(make_video("mp4")), None))


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts", "avi"])
def test_read_shots_returns_one_shot_for_single_frame(format):
    (shot,) = read_all_shots(encode_video([IMAGES[0]], format))
    assert (shot.first_frame, shot.last_frame, shot.keyframe) == (0, 0, 0)
    assert (shot.start, shot.end) == (0, pytest.approx(0.04))


@pytest.mark.parametrize("format", ["mp4", "matroska"])
def test_frame_times_follow_variable_frame_rate(format):
    timestamps = [*range(25), *range(25, 100, 3), *range(100, 125)]
    data = make_slideshow_video(IMAGES, format=format, timestamps=timestamps)
    assert [shot.start for shot in read_all_shots(data)] == [0, 1, 4]
    # Frame 25 is displayed from 1.0 s to 1.12 s.
    frame_at_start, frame_at_end = (
        read_frame_at(io.BytesIO(data), seconds, None) for seconds in (1.0, 1.11)
    )
    np.testing.assert_array_equal(frame_at_end, frame_at_start)


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts", "flv"])
def test_frame_times_count_from_first_timestamp(format):
    data = remux_video(make_video("mp4"), format, offset_seconds=100)
    assert [shot.start for shot in read_all_shots(data)] == [0, 1, 2]


def test_read_shots_stops_at_end_of_edit_list():
    data = bytearray(make_video("mp4"))
    duration_offset = data.index(b"elst") + 12
    data[duration_offset : duration_offset + 4] = (1600).to_bytes(4)  # The unit is milliseconds.
    assert get_frame_ranges(read_all_shots(data)) == [(0, 24), (25, 39)]


def test_read_shots_skips_frames_before_start_of_edit_list():
    shots = read_all_shots(remux_video(make_video("mp4"), "mp4", offset_seconds=-0.4))
    assert get_frame_ranges(shots) == [(0, 14), (15, 39), (40, 64)]
    assert [shot.start for shot in shots] == [0, 0.6, 1.6]


@pytest.mark.parametrize(
    ("codec", "codec_options"),
    [
        ("libx264", {"x264-params": "open-gop=1:keyint=10:scenecut=0:repeat-headers=1"}),
        ("mpeg2video", {"bf": "2", "g": "10"} | HIGH_BIT_RATE),
    ],
)
def test_read_shots_accepts_recording_that_starts_between_intra_frames(codec, codec_options):
    data = make_slideshow_video(IMAGES, format="mpegts", codec=codec, codec_options=codec_options)
    shots = read_all_shots(data[10 * MPEGTS_PACKET_BYTES :])
    assert [shot.last_frame - shot.first_frame for shot in shots[1:]] == [24, 24]


def test_read_shots_rejects_mpegts_truncated_inside_packet():
    with pytest.raises(DecodeError, match="truncated"):
        read_all_shots(make_video("ts")[:-100])


def test_read_shots_rejects_matroska_with_missing_cluster():
    data = make_video("mkv")
    cluster_id = b"\x1f\x43\xb6\x75"
    offset = data.index(cluster_id, len(data) // 2)
    with pytest.raises(DecodeError, match="corrupt"):
        read_all_shots(data[:offset] + bytes(4) + data[offset + 4 :])


@pytest.mark.parametrize("format", ["mpegts", "h264"])
def test_read_shots_accepts_concatenated_streams_with_new_size_and_restarted_timestamps(format):
    data = make_slideshow_video(IMAGES[:2], format=format)
    data += make_slideshow_video(IMAGES[1:], size=(320, 192), format=format)
    shots = read_all_shots(data)
    assert [(shot.first_frame, shot.start) for shot in shots] == [(0, 0), (25, 1), (75, 3)]
    assert (shots[0].width, shots[2].width) == (160, 320)
    frame = read_frame_at(io.BytesIO(data), shots[2].keyframe / 25, None)
    np.testing.assert_array_equal(frame, shots[2].rgb)


@pytest.mark.parametrize("variant", ["mp4", "mkv", "ts", "avi", "raw h264"])
def test_read_frame_at_rejects_time_outside_video(variant):
    data = make_video(variant)
    assert read_frame_at(io.BytesIO(data), 3.0, 40).shape == (24, 40, 3)
    for seconds in (3.1, 5000):
        with pytest.raises(InvalidInputError, match=r"ends at 3\.00 s"):
            read_frame_at(io.BytesIO(data), seconds, None)
    for seconds in (-1, float("nan")):
        with pytest.raises(InvalidInputError, match="must be from 0"):
            read_frame_at(io.BytesIO(data), seconds, None)


def test_read_shots_calls_heartbeat_for_audio_packets():
    calls = []
    file = io.BytesIO(make_slideshow_video(IMAGES, audio_seconds=6))
    list(read_shots(file, None, heartbeat=lambda: calls.append(None)))
    assert len(calls) > 75 + 200  # There are 75 video packets and over 200 audio packets.
