"""Runs the commands and examples of the documentation."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import foveal
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.support.collections import make_class_files, make_jpeg, write_files
from tests.support.services import Cluster

REPOSITORY = Path(__file__).parents[1]
PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def read_code_blocks(page_name, language):
    """Return the code blocks in `language` of a page in docs/."""
    text = (REPOSITORY / "docs" / page_name).read_text()
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def run_shell_blocks(page_name, directory, **variables):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": search_path} | variables
    script = "".join(read_code_blocks(page_name, "sh"))
    subprocess.run(["sh", "-exc", script], cwd=directory, env=environment, check=True)


def run_python_blocks(page_name, **variables):
    """Run a page's Python blocks in one namespace, and return that namespace."""
    exec("".join(read_code_blocks(page_name, "python")), variables)
    return variables


@pytest.fixture
def working_directory(tmp_path, photos, monkeypatch):
    """The current directory, with photos/ and query.jpg."""
    monkeypatch.chdir(tmp_path)
    return write_files(tmp_path, {"query.jpg": make_jpeg(1)})


def test_guide_commands_succeed(working_directory, bucket):
    bucket.fs.mkdir("archive")
    bucket.fs.pipe({f"archive/photos/{name}": data for name, data in make_class_files(2).items()})
    files = {
        f"videos/{name}.mp4": make_slideshow_video(
            [make_ellipse_image(seed), make_ellipse_image(seed + 5)]
        )
        for seed, name in enumerate("abc")
    }
    files["nightly.toml"] = read_code_blocks("guide.md", "toml")[0].encode()
    files["labels.csv"] = read_code_blocks("guide.md", "csv")[0].encode()
    files["judged.qrels"] = b"harbor 0 c.mp4#frames=0-24 1\nharbor 0 c.mp4#frames=25-49 0\n"
    write_files(working_directory, files)
    with Cluster(working_directory / "cluster", 1) as cluster:
        run_shell_blocks("guide.md", working_directory, SCHEDULER=cluster.address)
    assert bucket.fs.exists("archive/results/neighbors/_SUCCESS")
    assert len((working_directory / "scenes.run").read_text().splitlines()) == 6


def test_concept_how_to_ranks_the_concept_first(working_directory):
    labels, test_labels = read_code_blocks("how-to-build-a-concept.md", "csv")
    write_files(
        working_directory, {"labels.csv": labels.encode(), "test.csv": test_labels.encode()}
    )
    run_shell_blocks("how-to-build-a-concept.md", working_directory)
    top_rows = (working_directory / "best.csv").read_text().splitlines()[1:9]
    assert sum(row.startswith('"red/') for row in top_rows) > 5  # Five of them are labeled.


def test_reading_how_to_agrees_with_the_index(working_directory, photos):
    foveal.index(photos, "photos.index")
    (photos / "red/000.jpg").unlink()
    foveal.index(write_files(photos, {"blue/000.jpg": make_jpeg(5)}), "photos.index")
    variables = run_python_blocks("how-to-read-an-index.md")
    assert variables["counts"] == [("blue", 8), ("green", 8), ("red", 7)]
    assert sorted(variables["ids"]) == sorted(variables["index"].table()["id"].to_pylist())
    np.testing.assert_array_equal(variables["saliency"], variables["maps"].sel(id="red/001.jpg"))


def test_python_examples_succeed(working_directory, capsys):
    with Cluster(working_directory / "cluster", 1) as cluster:
        variables = run_python_blocks("python.md", SCHEDULER=cluster.address)
    assert (len(variables["best"]), variables["mean_map"].shape) == (30, (128, 128))
    assert "this run would remove 24 of the index's 24 items" in capsys.readouterr().out


def test_example_job_file_succeeds(working_directory):
    (working_directory / "job.toml").write_text(read_code_blocks("operations.md", "toml")[0])
    assert foveal.run("job.toml")["status"] == "done"


def test_example_recipes_index_every_image(working_directory, photos):
    custom_recipe = working_directory / "custom.toml"
    custom_recipe.write_text(read_code_blocks("recipes.md", "toml")[0])
    for recipe in (custom_recipe, *REPOSITORY.glob("docs/recipes/*.toml")):
        assert foveal.index(photos, recipe.stem, recipe=recipe).added == 24


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors
