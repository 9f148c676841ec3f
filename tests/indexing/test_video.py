import numpy as np
import pytest
import pytrec_eval

import foveal
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.support.collections import CLASS_COLORS, make_image, make_jpeg, write_files

FRAMES_PER_SHOT = 25


def read_shot_ids(index_root):
    rows = foveal.open(index_root).table().to_pylist()
    return sorted(row["id"] for row in rows if row["kind"] == "shot")


def test_shots_share_index_with_images_and_follow_video_changes(photos, index_root):
    frames = [make_ellipse_image(seed) for seed in range(3)]
    videos = {
        "clip.mp4": make_slideshow_video(frames),
        "other.mkv": make_slideshow_video(frames[:1], format="matroska"),
    }
    assert foveal.index(write_files(photos, videos), index_root).added == 26
    assert read_shot_ids(index_root) == [
        *(f"clip.mp4#frames={first}-{first + 24}" for first in (0, 25, 50)),
        "other.mkv#frames=0-24",
    ]
    index = foveal.open(index_root)
    for query in ({"picture": photos / "clip.mp4", "at": 1.5}, {"picture": frames[1]}):
        [match] = index.search(**query, k=1).to_pylist()
        assert (match["file"], match["start"], match["end"]) == ("clip.mp4", 1, 2)
    with pytest.raises(foveal.InvalidInputError, match="`at=`"):
        index.search(photos / "clip.mp4")

    write_files(photos, {"clip.mp4": make_slideshow_video(frames[1:], 30)})
    (photos / "other.mkv").unlink()
    report = foveal.index(photos, index_root)
    assert (report.changed, report.removed) == (1, 1)
    assert read_shot_ids(index_root) == ["clip.mp4#frames=0-29", "clip.mp4#frames=30-59"]


def test_vocabulary_can_be_fitted_on_videos_alone(tmp_path, index_root):
    videos = write_files(
        tmp_path / "videos",
        {"a.mp4": make_slideshow_video([make_ellipse_image(1), make_ellipse_image(2)], 75)},
    )
    assert foveal.index(videos, index_root).items == 2


def test_truncated_video_fails_and_leaves_no_shots(photos, index_root, minimal_recipe):
    video = make_slideshow_video([make_ellipse_image(seed) for seed in range(8)], format="matroska")
    write_files(photos, {"truncated.mkv": video[: len(video) * 3 // 4], "z.jpg": make_jpeg(1)})
    report = foveal.index(photos, index_root, recipe=minimal_recipe)
    assert (report.failed, report.items) == (1, 25)
    assert "truncated" in report.examples["failed"][0].removeprefix("truncated.mkv")
    assert foveal.open(index_root).search(make_jpeg(1), k=1)["id"].to_pylist() == ["z.jpg"]


@pytest.mark.parametrize("is_sidecar", [True, False])
def test_shot_list_replaces_detection_and_its_change_reindexes_video(
    tmp_path, index_root, minimal_recipe, is_sidecar
):
    files = {
        "x/77.mp4": make_slideshow_video([make_ellipse_image(1), make_ellipse_image(2)]),
        "a.jpg": make_jpeg(1),
    }
    videos = write_files(tmp_path / "videos", files)
    list_directory = videos / "x" if is_sidecar else tmp_path / "lists"
    write_files(list_directory, {"77.shots.csv": b"0,9\n10,49\n"})
    foveal.index(
        videos, index_root, recipe=minimal_recipe, shots=None if is_sidecar else list_directory
    )
    assert foveal.open(index_root).search(id="shot77_1", kind="shot")["name"].to_pylist() == [
        "shot77_2"
    ]
    write_files(list_directory, {"77.shots.csv": b"0,19\n20,29\n30,49\n"})
    assert foveal.index(videos, index_root).changed == 1
    assert len(read_shot_ids(index_root)) == 3
    # An invalid shot list does not mean that the video is corrupt, so its indexed shots are kept.
    write_files(list_directory, {"77.shots.csv": b"0,999\n"})
    assert "the video ends" in foveal.index(videos, index_root).examples["failed"][0]
    assert len(read_shot_ids(index_root)) == 3


def test_shot_ranking_agrees_with_trec_eval(tmp_path, index_root, minimal_recipe):
    generator, files, concept_by_shot = np.random.default_rng(0), {}, {}
    for video in range(8):
        concepts = generator.permutation([*CLASS_COLORS] * 2)
        colors = [
            np.array(CLASS_COLORS[name]) * 0.35 + generator.integers(0, 150, 3) for name in concepts
        ]
        frames = [make_ellipse_image(10 * video + shot) for shot in range(6)]
        for shot, (frame, color, concept) in enumerate(zip(frames, colors, concepts, strict=True)):
            frame[20:124, 50:200] = make_image(10 * video + shot, color, (104, 150))
            first_frame = FRAMES_PER_SHOT * shot
            concept_by_shot[f"v{video}.mp4#frames={first_frame}-{first_frame + 24}"] = concept
        files[f"v{video}.mp4"] = make_slideshow_video(frames, FRAMES_PER_SHOT)
    foveal.index(write_files(tmp_path / "videos", files), index_root, recipe=minimal_recipe)
    assert read_shot_ids(index_root) == sorted(concept_by_shot)

    training_shots, test_shots = list(concept_by_shot)[:24], list(concept_by_shot)[24:]
    label_rows = "".join(f"{shot},{concept_by_shot[shot]}\n" for shot in training_shots)
    (tmp_path / "train.csv").write_text("id,label\n" + label_rows)
    index = foveal.open(index_root)
    index.train("model", tmp_path / "train.csv")
    index.score("model", top=2000, out=tmp_path / "model.run")
    run = pytrec_eval.parse_run((tmp_path / "model.run").read_text().splitlines())
    run = {concept: {shot: scores[shot] for shot in test_shots} for concept, scores in run.items()}
    # A judgment of -1 means that the shot is in the judgment pool but was not judged.
    qrels = {
        concept: {
            shot: -1 if generator.random() < 0.25 else int(concept_by_shot[shot] == concept)
            for shot in test_shots
        }
        for concept in CLASS_COLORS
    }
    (tmp_path / "test.qrels").write_text(
        "".join(
            f"{concept} 0 {shot} {judgment}\n"
            for concept, judgments in qrels.items()
            for shot, judgment in judgments.items()
        )
    )

    result = foveal.evaluate.concepts(index, "model", tmp_path / "test.qrels")
    reference = pytrec_eval.RelevanceEvaluator(qrels, {"map", "infAP"}).evaluate(run)
    for concept, expected in reference.items():
        measures = result["concepts"][concept]
        assert measures["ap"] == pytest.approx(expected["map"], abs=1e-6)
        assert measures["inferred_ap"] == pytest.approx(expected["infAP"], abs=1e-6)
    assert result["inferred_map"] > 0.45  # A random ranking would score about 1/3.
