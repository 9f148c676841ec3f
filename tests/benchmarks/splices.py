"""Synthetic videos with ground-truth transitions, from real clips and animated photographs.

The "tune" and "report" splits have no photograph and no clip frame in common.
"""

from functools import cache

import av
import cv2
import numpy as np

from tests.media import clips

WIDTH, HEIGHT = 256, 144
# Each excerpt is a range of frames without a transition: (video name, start frame, stop frame).
EXCERPTS_BY_SPLIT = {
    "tune": [("bikes", 0, 30), ("bikes", 30, 76), ("bikes", 76, 137), ("issue-134-rotate", 0, 90)],
    "report": [
        ("bikes", 137, 187),
        ("bikes", 187, 242),
        ("bigbuckbunny", 0, 132),
        ("issue-134-rotate", 210, 240),
    ],
}
STYLES = "no overlay", "caption", "black bars", "sports"
TRANSITION_PROBABILITIES = {"cut": 0.5, "dissolve": 0.28, "fade": 0.12, "wipe": 0.1}


def make_spliced_sequence(data_directory, split, seed, shot_count=20):
    """Generate a sequence of `shot_count` shots that are joined by random transitions.

    Parameters
    ----------
    data_directory : Path
        The benchmark data, with the subdirectories `ecssd250` and `video`.
    split : {"tune", "report"}
        The set of photographs and excerpts to use.
    seed : int
        The random seed. It also selects the style.
    shot_count : int
        The number of shots.

    Returns
    -------
    frames : list of ndarray of uint8, shape (HEIGHT, WIDTH, 3)
        The RGB frames.
    transitions : list of (int, int, str)
        The first frame, the last frame and the kind of each transition.
    """
    split_index = 1 if split == "tune" else 0
    rng = np.random.default_rng([seed, split_index])
    photo_paths = sorted((data_directory / "ecssd250").rglob("*.jpg"))
    photo_paths = list(rng.permutation(photo_paths[split_index::2]))
    excerpts = [EXCERPTS_BY_SPLIT[split][i] for i in rng.permutation(len(EXCERPTS_BY_SPLIT[split]))]
    probabilities = list(TRANSITION_PROBABILITIES.values())
    kinds = rng.choice(list(TRANSITION_PROBABILITIES), shot_count - 1, p=probabilities).tolist()
    transition_lengths = [0, *(_sample_transition_length(kind, rng) for kind in kinds), 0]
    style = STYLES[seed % len(STYLES)]
    frames, transitions = [], []
    for index, kind in enumerate([None, *kinds]):
        incoming_length, outgoing_length = transition_lengths[index : index + 2]
        frame_count = incoming_length + int(rng.integers(15, 70)) + outgoing_length
        if excerpts and style != "sports" and rng.random() < 0.25:
            shot = _loop_excerpt(data_directory, excerpts.pop(), frame_count, rng)
        else:
            background = _read_rgb(photo_paths.pop())
            if style == "sports":
                _paint_sports_field(background)
            shot = _animate_photos(background, photo_paths.pop(), frame_count, rng)
        if rng.random() < 0.3:
            flash_start = int(rng.integers(incoming_length + 4, frame_count - outgoing_length - 6))
            flash_length = rng.integers(1, 4)
            gain, offset = rng.uniform((1, 30), (2, 140))
            shot = clips.add_flash(shot, flash_start, flash_length, gain, offset)
        first_frame, last_frame = len(frames) - incoming_length, len(frames)
        if kind == "fade":
            blank_frame_count, gray_level = int(rng.integers(0, 12)), rng.choice([0, 0, 255])
            frames = clips.join_with_fade(
                frames, shot, incoming_length, blank_frame_count, gray_level
            )
            last_frame += blank_frame_count + incoming_length
        elif kind == "dissolve":
            frames = clips.join_with_dissolve(frames, shot, incoming_length)
        elif kind == "wipe":
            frames = clips.join_with_wipe(frames, shot, incoming_length)
        else:
            frames = frames + shot
        if kind:
            transitions.append((first_frame, last_frame, kind))
    return [_add_overlay(frame, style) for frame in frames], transitions


def _sample_transition_length(kind, rng):
    """Return 0 for a cut, and otherwise a log-uniform length from 5 to 45 frames."""
    return 0 if kind == "cut" else round(np.exp(rng.uniform(np.log(5), np.log(45))))


@cache
def _decode_video(path):
    with av.open(path) as container:
        frames = container.decode(video=0)
        return [frame.to_ndarray(format="rgb24", width=WIDTH, height=HEIGHT) for frame in frames]


def _loop_excerpt(data_directory, excerpt, frame_count, rng):
    """Play `excerpt` forward and backward for `frame_count` frames, at normal or double speed."""
    name, start, stop = excerpt
    step = rng.integers(1, 3)
    frames = _decode_video(data_directory / "video" / f"{name}.mp4")[start:stop:step]
    cycle, offset = frames + frames[-2:0:-1], rng.integers(len(frames))
    return [cycle[(offset + index) % len(cycle)] for index in range(frame_count)]


def _animate_photos(background, subject_path, frame_count, rng):
    """Simulate a camera that pans, zooms and shakes over `background`.

    In 60% of the shots, the salient object of the photograph at `subject_path` moves in front.
    """
    mask_path = next(subject_path.parents[1].rglob(f"{subject_path.stem}.png"))
    subject = np.dstack([_read_rgb(subject_path), cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE)])
    # The speed is in pixels per frame, and ranges from a fixed camera to a whip pan.
    speed = np.exp(rng.uniform(np.log(0.1), np.log(14)))
    # A pose is (x, y, logarithm of the scale, angle in radians).
    camera_poses = _sample_trajectory(rng, frame_count, speed * np.array([1, 0.3, 0.002, 0.0005]))
    camera_poses[:, :2] += rng.normal(0, speed / 12, (frame_count, 4))[:, :2]
    camera_poses[:, 2] += np.log(rng.uniform(1, 1.6) * WIDTH / background.shape[1])
    subject_speeds = rng.uniform(0, 1) * np.array([6, 2, 0.01, 0.04])
    subject_poses = _sample_trajectory(rng, frame_count, subject_speeds)
    subject_poses[:, :2] = [110, 40] * np.sin(subject_poses[:, :2] / [110, 40])
    subject_poses[:, 2] += np.log(rng.uniform(0.3, 1.5) * HEIGHT / subject.shape[0])
    has_subject = rng.random() < 0.6
    base_exposure = rng.choice([1, 1, 1, 0.4])
    exposures = base_exposure * np.exp(_sample_trajectory(rng, frame_count, np.array([0.004])))
    frames = []
    for index in range(frame_count):
        frame = _warp_image(background, camera_poses[index], cv2.BORDER_REFLECT)
        motion_blur = np.abs(camera_poses[index, :2] - camera_poses[max(index - 1, 0), :2]) / 2
        frame = cv2.blur(frame, (motion_blur.astype(int) | 1).tolist())  # The size must be odd.
        if has_subject:
            rgba = _warp_image(subject, subject_poses[index], cv2.BORDER_CONSTANT)
            frame = np.where(rgba[..., 3:] > 127, rgba[..., :3], frame)
        frames.append(cv2.convertScaleAbs(frame, alpha=exposures[index, 0]))
    return frames


def _paint_sports_field(rgb):
    """Tint the lower 80% of `rgb` green in place, so that shots differ little in color."""
    rows = slice(len(rgb) // 5, None)
    rgb[rows] = rgb[rows] // 4 + np.array([40, 100, 20], np.uint8)


def _sample_trajectory(rng, frame_count, speeds):
    """Return zero-mean coordinates of shape (frame_count, len(speeds)) with a smooth velocity."""
    knots = rng.normal(size=(frame_count // 20 + 2, len(speeds))) * speeds
    velocities = cv2.resize(knots, (len(speeds), frame_count), interpolation=cv2.INTER_LINEAR)
    trajectory = velocities.cumsum(axis=0)
    return trajectory - trajectory.mean(axis=0)


def _warp_image(image, pose, border_mode):
    x, y, log_scale, angle = pose
    center = image.shape[1] / 2, image.shape[0] / 2
    transform = cv2.getRotationMatrix2D(center, np.degrees(angle), np.exp(log_scale))
    transform[:, 2] += WIDTH / 2 - center[0] + x, HEIGHT / 2 - center[1] + y
    return cv2.warpAffine(image, transform, (WIDTH, HEIGHT), borderMode=border_mode)


def _add_overlay(frame, style):
    """Return `frame` with the static overlay of `style`: a caption and a logo, or black bars."""
    frame = frame.copy()
    if style in {"caption", "sports"}:
        frame[-26:-8, 12:-12] = 20, 30, 120
        cv2.putText(frame, "HOME 2 - 1 AWAY", (20, HEIGHT - 12), 0, 0.4, (255, 255, 255))
        cv2.circle(frame, (WIDTH - 20, 16), 7, (240, 240, 240), 2)
    elif style == "black bars":
        frame[:, :32] = frame[:, -32:] = 0
    return frame


def _read_rgb(path):
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
