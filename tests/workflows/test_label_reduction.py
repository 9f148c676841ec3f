"""A job whose label table has lost rows must not publish scores from a weaker model."""

import pytest

import foveal

JOB = """
index = {{ source = "photos", to = "index", recipe = "{recipe}" }}
train = [{{ name = "colors", labels = "labels.csv" }}]
score = [{{ model = "colors", out = "scores.csv" }}]
"""


def write_labels(directory, red_count):
    counts = {"red": red_count, "green": 8, "blue": 8}
    rows = [f"{name}/{n:03d}.jpg,{name}\n" for name, count in counts.items() for n in range(count)]
    (directory / "labels.csv").write_text("id,label\n" + "".join(rows))


@pytest.mark.parametrize("remaining_count", [2, 0])
def test_job_refuses_truncated_labels_until_train_accepts_them(
    photos, tmp_path, minimal_recipe, remaining_count
):
    job_file, scores = tmp_path / "job.toml", tmp_path / "scores.csv"
    job_file.write_text(JOB.format(recipe=minimal_recipe))
    write_labels(tmp_path, 8)
    assert foveal.run(job_file)["status"] == "done"
    expected_scores = scores.read_bytes()
    write_labels(tmp_path, remaining_count)
    report = foveal.run(job_file)
    assert report["status"] == "incomplete"
    assert f"'red' has {remaining_count} positives, and had 8" in report["steps"][1]["error"]
    assert scores.read_bytes() == expected_scores
    foveal.open(tmp_path / "index").train("colors", tmp_path / "labels.csv")
    assert foveal.run(job_file)["status"] == "done"
