import re
import shutil
import subprocess
import sys
from html import escape, unescape

import numpy as np
import pyarrow as pa
import pytest
import pytrec_eval

import foveal
from foveal.metrics.retrieval import compute_precision_curves
from foveal.reports import overview
from tests.reports.mixed_index import HTML_MARKUP_NAME, SECOND_SHOT_ID, SPECIAL_CHARACTERS_ID
from tests.support.command import run_foveal_json
from tests.support.vectors import make_clustered_vectors, make_vector_index


def extract_captions(html):
    return [unescape(caption) for caption in re.findall(r'<bdi dir="ltr">(.*?)</bdi>', html)]


def test_report_escapes_names_and_has_no_external_references(mixed_index, tmp_path):
    output_path = tmp_path / "report.html"
    output_path.write_text("old")
    result = run_foveal_json("report", mixed_index.stored_snapshot.root, "--out", output_path)
    assert result["snapshot"] == mixed_index.snapshot
    html = output_path.read_text()
    assert HTML_MARKUP_NAME not in html
    assert f"<h3>{escape(HTML_MARKUP_NAME)}</h3>" in html
    assert "1 × the file is empty" in html
    assert set(re.findall(r'(?:src|href)="(data:|#|[^"]*)', html)) == {"data:", "#"}
    assert list(tmp_path.iterdir()) == [output_path]


@pytest.mark.parametrize("item_count", [0, 1])
def test_report_handles_index_with_at_most_one_item(index, photos, index_root, item_count):
    index.train("directories")
    for file in sorted(photos.glob("*/*"))[item_count:]:
        file.unlink()
    foveal.index(photos, index_root, allow_removals=True)
    html = foveal.open(index_root).report().html
    assert set(extract_captions(html)) == set(["blue/000.jpg"][:item_count])
    assert "Not available" in html  # Finding duplicates requires a signature block.


def test_report_states_sample_size_if_not_all_items_are_scored(tmp_path, monkeypatch):
    index = make_vector_index(tmp_path, *make_clustered_vectors(200))
    index.train("directories")
    assert "among a sample" not in index.report().html
    model_bytes = index.stored_snapshot.manifest.models["directories"].arrays.size
    monkeypatch.setattr(overview, "_SCORING_BATCH_SIZE", 50)
    monkeypatch.setattr(overview, "_MAX_SCORING_COST", 120 * model_bytes)
    assert "among a sample of 100" in index.report().html


def test_report_of_job_lists_earlier_steps(photos, minimal_recipe, tmp_path):
    shutil.copy(minimal_recipe, tmp_path / "minimal.toml")
    (tmp_path / "job.toml").write_text(
        'index = { source = "photos", to = "index", recipe = "minimal.toml" }\n'
        'neighbors = { out = "neighbors.csv", k = 3 }\nreport = { out = "run.html" }'
    )
    assert foveal.run(tmp_path / "job.toml")["steps"][-1]["step"] == "report"
    assert re.search(r"<td>neighbors</td>.*<td>72</td>", (tmp_path / "run.html").read_text())


@pytest.mark.parametrize("query_kind", ["id", "video"])
def test_search_page_shows_query_and_then_printed_matches(mixed_index, tmp_path, query_kind):
    if query_kind == "id":
        arguments, query_caption = ["--id", SPECIAL_CHARACTERS_ID], SPECIAL_CHARACTERS_ID
    else:
        video_path = f"{mixed_index.stored_snapshot.manifest.source.url}/clips/film.mp4"
        arguments, query_caption = [video_path, "--at", 1.5], "film.mp4"
    output_path = tmp_path / "search.html"
    matches = run_foveal_json(
        "search", mixed_index.stored_snapshot.root, *arguments, "--html", output_path
    )
    html = output_path.read_text()
    assert extract_captions(html) == [query_caption, *(match["id"] for match in matches)]
    assert "contributions" not in matches[0]
    assert HTML_MARKUP_NAME not in html


def test_show_accepts_any_table_of_indexed_ids(mixed_index):
    scores = mixed_index.score("colors", top=2)
    html = mixed_index.show(scores).html
    assert extract_captions(html) == scores["id"].to_pylist()
    assert "<h3>Concept blue</h3>" in html
    assert "No items match" in mixed_index.show(scores.slice(0, 0)).html
    with pytest.raises(foveal.InvalidInputError, match="no item has the id 'other'"):
        mixed_index.show(pa.table({"id": ["other"]}))


def test_retrieval_page_plots_precision_curve(index, index_root, tmp_path):
    output_path = tmp_path / "evaluation.html"
    arguments = "evaluate", "retrieval", index_root, "--labels-from-folders", "--html", output_path
    result = run_foveal_json(*arguments)
    html = output_path.read_text()
    points = re.search(r'<polyline points="(.*?) "', html)[1].split()
    plotted_precisions = [1 - float(point.split(",")[1]) / 100 for point in points]
    assert plotted_precisions == pytest.approx(result["curve"], abs=1e-3)
    assert extract_captions(html) == ["All classes", "blue", "green", "red"]


def test_classification_page_shows_confusion_matrix(index):
    result = foveal.evaluate.classification(index, train=5, splits=1)
    cells = re.findall(r'%">(\d+)</td>', foveal.evaluate.show("classification", result).html)
    assert list(map(int, cells)) == [count for row in result["confusion"] for count in row if count]


def test_concepts_page_has_curve_for_each_concept(index):
    training_ids = sorted(index.table()["id"].to_pylist())[::2]
    labels = [item_id.partition("/")[0] for item_id in training_ids]
    index.train("half", pa.table({"id": training_ids, "label": labels}))
    page = foveal.evaluate.show("concepts", foveal.evaluate.concepts(index, "half"))
    assert extract_captions(page.html) == ["blue", "green", "red"]


def test_precision_curves_match_trec_eval():
    # With 20 relevant items, each of the eleven recall levels is reached exactly.
    rng = np.random.default_rng(0)
    relevant_mask = np.array([rng.permutation(60) < 20 for _ in range(5)])
    ranking_depth = 45
    qrels = {
        str(query): {str(rank): int(is_relevant) for rank, is_relevant in enumerate(row)}
        for query, row in enumerate(relevant_mask)
    }
    run = {query: {str(rank): -float(rank) for rank in range(ranking_depth)} for query in qrels}
    reference = pytrec_eval.RelevanceEvaluator(qrels, {"iprec_at_recall"}).evaluate(run)
    expected = [[value for _, value in sorted(reference[query].items())] for query in qrels]
    actual = compute_precision_curves(relevant_mask[:, :ranking_depth], relevant_mask.sum(axis=1))
    np.testing.assert_allclose(actual, expected)


_NOTEBOOK_SCRIPT = """
import sys, foveal, pyarrow as pa
from IPython.core.interactiveshell import InteractiveShell

def format_value(value):
    return InteractiveShell.instance().display_formatter.format(value)[0]

index = foveal.open(sys.argv[1])
assert "<dd>colors</dd>" in format_value(index)["text/html"]
matches = index.search(id=sys.argv[2], k=3)
assert type(matches) is pa.Table
assert "text/html" not in format_value(pa.table({"id": ["a"], "rank": [1]}))
print(format_value(matches)["text/html"])
"""


def test_notebook_displays_matches_as_thumbnails(mixed_index, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    command = [
        sys.executable,
        "-c",
        _NOTEBOOK_SCRIPT,
        mixed_index.stored_snapshot.root.path,
        SECOND_SHOT_ID,
    ]
    html = subprocess.check_output(command, text=True)
    matches = mixed_index.search(id=SECOND_SHOT_ID, k=3)
    assert extract_captions(html) == matches["id"].to_pylist()
    assert html.count('<img src="data:image/') == 3
    assert matches.schema.metadata is None
