"""The documented interface of release 0.1.0. Later versions may add to it, but remove nothing.

Lists of names are written as space-separated strings.
"""

import importlib.util
import inspect
import json
import operator
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import foveal
from tests.compatibility.command_batch import run_commands
from tests.support.collections import write_files

FIXTURE_COLLECTION = Path(__file__).parent / "format-1/collection"

CLUSTER_FLAGS = "--workers --scheduler --wait"
LABEL_FLAGS = "--labels --labels-from-folders"
FLAGS_BY_COMMAND = {
    "": "--version -h --help",
    "demo": f"--out {CLUSTER_FLAGS} --json",
    "index": "--to --recipe --like --include --exclude --shots --dry-run --rebuild --moved "
    "--allow-removals --retry-failed --max-pixels --timeout --partition-size "
    f"{CLUSTER_FLAGS} --json",
    "run": f"{CLUSTER_FLAGS} --json",
    "info": "--snapshot --json",
    "search": "--id --at -k --k --prefix --kind --concept --model --weight --snapshot "
    "--html --json",
    "report": f"--out --snapshot {CLUSTER_FLAGS} --json",
    "serve": "--host --port --allow-host",
    "neighbors": "--out -k --k --since --against --approximate --weight --snapshot "
    f"{CLUSTER_FLAGS} --json",
    "duplicates": f"--out --snapshot {CLUSTER_FLAGS} --json",
    "train": f"--name {LABEL_FLAGS} --kernel --blocks --seed {CLUSTER_FLAGS} --json",
    "score": f"--model --out --top --snapshot {CLUSTER_FLAGS} --json",
    "export": "--out --snapshot --json",
    "import": "--to --recipe --json",
    "attach": f"--name --column --distance --weight {CLUSTER_FLAGS} --json",
    "detach": "--json",
    "weights": "--json",
    "tune": f"{LABEL_FLAGS} --dry-run --seed {CLUSTER_FLAGS} --json",
    "saliency": f"--out --method --mask {CLUSTER_FLAGS} --json",
    "shots": "--keyframes --shot-list --json",
    "verify": f"--snapshot {CLUSTER_FLAGS} --json",
    "compact": f"{CLUSTER_FLAGS} --json",
    "gc": "--keep-days --grace-hours --json",
    "history": "--json",
    "restore": "--json",
    "evaluate retrieval": f"{LABEL_FLAGS} -k --k --classes --within --queries --weight --snapshot "
    f"{CLUSTER_FLAGS} --html --json",
    "evaluate classification": f"{LABEL_FLAGS} --train --test --splits --classes --kernel "
    f"--blocks --seed --snapshot {CLUSTER_FLAGS} --html --json",
    "evaluate concepts": f"--model {LABEL_FLAGS} --depth --snapshot {CLUSTER_FLAGS} --html --json",
    "evaluate saliency": f"--method --mask {CLUSTER_FLAGS} --html --json",
    "evaluate shots": "--tolerance --html --json",
}

INDEX_KEYS = (
    "added changed removed unchanged failed skipped retryable items snapshot examples advice "
    "dry_run"
)
TRAIN_KEYS = (
    "model snapshot blocks items unmatched kernel gamma mean_average_precision support_vectors "
    "concepts skipped not_validated bounded"
)
COMPACT_KEYS = "snapshot files_before files_after"
GC_KEYS = "marked marked_bytes deleted oldest snapshot"
OUTPUT_KEYS = "rows out snapshot"
MATCH_KEYS = "rank id distance uri file kind"
SHOT_KEYS = "shot first_frame last_frame start end keyframe"
RETRIEVAL_KEYS = "precision@3 recall@3 f1@3 bounded_map@3 map"

#: The commands run in this order, each with `--json`. A command's dictionary maps a path in its
#: output, such as `blocks/0`, to the keys of the object there. The empty path is the document.
JSON_KEYS_BY_COMMAND = {
    "index photos --to index --recipe recipes/small.toml --dry-run": {
        "": INDEX_KEYS,
        "examples": "added changed removed failed",
    },
    "index photos --to index --recipe recipes/small.toml": {"": INDEX_KEYS, "examples": "failed"},
    "info index": {
        "": "items snapshot created source recipe blocks models failures",
        "blocks/0": "name size distance weight concepts",
        "failures/0": "id reason outcome",
    },
    "search index query.jpg": {"0": MATCH_KEYS},
    "search index --id red/000.jpg": {"0": MATCH_KEYS},
    "search indexes/sacm videos/listed-beside.mp4 --at 0.1 --prefix listed-beside": {
        "0": f"{MATCH_KEYS} name start end"
    },
    "neighbors index --out neighbors.parquet": {"": OUTPUT_KEYS},
    "neighbors index --approximate --out approximate.parquet": {
        "": f"{OUTPUT_KEYS} recall checked approximate"
    },
    "duplicates indexes/standard --out duplicates.parquet": {"": OUTPUT_KEYS},
    "train index --name colors --labels labels.csv": {
        "": TRAIN_KEYS,
        "concepts/red": "positives negatives labels_used cost support_vectors average_precision",
    },
    "score index --model colors --out scores.parquet": {"": OUTPUT_KEYS},
    "export index --out export.parquet": {"": "rows out"},
    "import export.parquet --to imported": {"": "items"},
    "attach index vectors.parquet --name embedding": {"": "snapshot"},
    "detach index embedding": {"": "snapshot"},
    "weights index fg_h=2": {"": "snapshot blocks", "blocks/0": "name weight"},
    "tune index --labels-from-folders": {
        "": "weights measure held_out before after improved stored snapshot"
    },
    "saliency photos --out maps": {"": "written out failures", "failures/0": "id reason"},
    "shots videos/detected.mp4": {"0": SHOT_KEYS},
    "shots videos/listed-beside.mp4 --shot-list videos/listed-beside.shots.csv": {
        "0": f"{SHOT_KEYS} name"
    },
    "report index": {"": "out snapshot"},
    "evaluate retrieval index --labels-from-folders -k 3": {
        "": "queries searched with_query without_query curve classes",
        "with_query": RETRIEVAL_KEYS,
        "without_query": RETRIEVAL_KEYS,
        "classes/red": "queries with_query without_query curve",
        "classes/red/with_query": RETRIEVAL_KEYS,
        "classes/red/without_query": RETRIEVAL_KEYS,
    },
    "evaluate classification index --labels-from-folders --train 4 --splits 1": {
        "": "mean_accuracy deviation splits blocks classes confusion"
    },
    "evaluate concepts index --model colors --labels-from-folders": {
        "": "map inferred_map training_items_left_out concepts",
        "concepts/red": "relevant judged ap inferred_ap curve",
    },
    "evaluate saliency photos maps": {
        "": "max_f adaptive_f mae images without_mask failures convention"
    },
    "evaluate shots videos/detected.mp4 transitions.csv": {
        "": "precision recall f1 correct found transitions"
    },
    "verify index": {"": "snapshot checked damaged"},
    "compact index": {"": COMPACT_KEYS},
    "gc index": {"": GC_KEYS},
    "history index": {"0": "snapshot created operation items"},
    "restore index 1": {"": "snapshot"},
    "run all-keys.toml": {"": "status started seconds steps"},
    "demo photos --out demo": {
        "": "index indexed neighbors model scores report query nearest",
        "indexed": INDEX_KEYS,
        "model": TRAIN_KEYS,
        "nearest/0": MATCH_KEYS,
    },
}

#: A job file with every released key except `like` and `scheduler`, which conflict with others.
JOB_FILE = """
run_report = "run.json"

[index]
source = "photos"
to = "job-index"
recipe = "recipes/small.toml"
include = ["*.jpg"]
exclude = ["drafts"]
shots = "shot-lists"
max_pixels = 1000000
rebuild = false
moved = false
allow_removals = false
retry_failed = false
dry_run = false
partition_size = 100
timeout = 120

[cluster]
workers = 1
wait = 60

[neighbors]
out = "job/neighbors.parquet"
k = 3
weights = { bg_s = 0 }

[[train]]
name = "colors"
labels = "labels.csv"
kernel = "linear"
blocks = ["fg_h"]

[[score]]
model = "colors"
out = "job/scores/"
top = 5

[cleanup]
compact = true
keep_days = 30
grace_hours = 24

[report]
out = "job/report.html"
"""
KEYS_BY_STEP = {
    "index": INDEX_KEYS,
    "neighbors": OUTPUT_KEYS,
    "train": TRAIN_KEYS,
    "score": OUTPUT_KEYS,
    "cleanup": f"{COMPACT_KEYS} {GC_KEYS}",
    "report": "out snapshot",
}

ITEM_COLUMNS = (
    "id uri file size stamp kind width height name first_frame last_frame keyframe start end "
    "maps map_row"
)
COLUMNS_BY_OUTPUT = {
    "neighbors.parquet": "query_id neighbor_id rank distance",
    "approximate.parquet": "query_id neighbor_id rank distance approximate",
    "duplicates.parquet": "group id keep",
    "scores.parquet": "id concept score probability",
    "export.parquet": f"{ITEM_COLUMNS} fg_h bg_s gamma",
}

CLUSTER_PARAMETERS = "workers=None, scheduler=None, client=None, wait=None"
#: Parameter lists in Python syntax, without `self`. `None` stands for any default value.
PARAMETERS_BY_FUNCTION = {
    "index": "source, to, *, recipe=None, like=None, include=None, exclude=None, shots=None, "
    "dry_run=False, rebuild=False, moved=False, allow_removals=False, retry_failed=False, "
    f"max_pixels=None, timeout=120, partition_size=None, {CLUSTER_PARAMETERS}",
    "open": "location, snapshot=None, *, warm=True",
    "import_table": "table, to, recipe=None",
    "restore": "location, snapshot",
    "run": f"job_file, *, {CLUSTER_PARAMETERS}",
    "demo": f"folder=None, out=None, *, {CLUSTER_PARAMETERS}",
    "computing": f"*, {CLUSTER_PARAMETERS}",
    "saliency_map": "image, method='mb', *, mask=False",
    "write_saliency": f"pictures, out, method='mb', *, mask=False, {CLUSTER_PARAMETERS}",
    "shots": "video, *, shot_list=None, keyframes=None",
    "serve": "location, *, host='127.0.0.1', port=8000, token=None, allow_hosts=None",
    "evaluate.retrieval": "index, labels=None, *, k=(12,), classes=None, within=False, "
    f"queries=None, weights=None, {CLUSTER_PARAMETERS}",
    "evaluate.classification": "index, labels=None, *, train=None, test=None, splits=3, "
    f"classes=None, kernel='poly', blocks=None, seed=0, {CLUSTER_PARAMETERS}",
    "evaluate.concepts": f"index, model, labels=None, *, depth=None, {CLUSTER_PARAMETERS}",
    "evaluate.saliency": f"pictures, masks, method='mb', *, mask=False, {CLUSTER_PARAMETERS}",
    "evaluate.shots": "video, truth, *, tolerance=2",
    "evaluate.show": "protocol, result",
    "Index.info": "",
    "Index.history": "",
    "Index.table": "columns=None",
    "Index.array": "block",
    "Index.maps": "layer='saliency'",
    "Index.search": "picture=None, *, id=None, at=None, k=12, weights=None, explain=False, "
    "prefix=None, kind=None, concept=None, model=None",
    "Index.neighbors": "k=12, *, out=None, weights=None, since=None, against=None, "
    f"{CLUSTER_PARAMETERS}",
    "Index.approximate_neighbors": f"k=12, *, out, weights=None, {CLUSTER_PARAMETERS}",
    "Index.duplicates": f"*, out=None, {CLUSTER_PARAMETERS}",
    "Index.train": "name, labels=None, *, kernel='poly', blocks=None, seed=0, "
    f"{CLUSTER_PARAMETERS}",
    "Index.score": f"model, *, out=None, top=None, {CLUSTER_PARAMETERS}",
    "Index.tune": f"labels=None, *, store=True, seed=0, {CLUSTER_PARAMETERS}",
    "Index.set_weights": "weights",
    "Index.attach": "name, vectors, *, column=None, distance='cosine', weight=1, "
    f"{CLUSTER_PARAMETERS}",
    "Index.detach": "name",
    "Index.export": "out",
    "Index.show": "table, picture=None, *, id=None, at=None",
    "Index.report": f"out=None, *, steps=None, {CLUSTER_PARAMETERS}",
    "Index.verify": f"*, {CLUSTER_PARAMETERS}",
    "Index.compact": f"*, {CLUSTER_PARAMETERS}",
    "Index.gc": "keep_days=30, grace_hours=24",
}


def assert_has_names(actual_names, expected_names):
    assert set(expected_names.split()) - set(actual_names) == set()


def assert_has_columns(schema, expected_names):
    """Check the relative order too, because a reader of CSV may select columns by position."""
    expected_columns = expected_names.split()
    assert [name for name in schema.names if name in expected_columns] == expected_columns


def get_json_value(document, path):
    for key in filter(None, path.split("/")):
        document = document[int(key) if isinstance(document, list) else key]
    return document


def list_positional_names(signature):
    return [
        name
        for name, parameter in signature.parameters.items()
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
    ]


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("interface") / "collection"
    shutil.copytree(FIXTURE_COLLECTION, directory)
    labels = [f"{color}/00{i}.jpg,{color}\n" for color in ("red", "blue") for i in range(3)]
    text_files = {
        "all-keys.toml": JOB_FILE,
        "labels.csv": "id,label\n" + "".join(labels),
        "transitions.csv": "first_frame,last_frame\n12,12\n",
    }
    return write_files(directory, {name: text.encode() for name, text in text_files.items()})


def test_help_lists_released_commands_and_flags(tmp_path):
    help_texts = run_commands([f"{command} --help" for command in FLAGS_BY_COMMAND], tmp_path)

    missing_flags = []
    for (command, flags), help_text in zip(FLAGS_BY_COMMAND.items(), help_texts, strict=True):
        # Only the start of an option's line counts, because its description may name other flags.
        option_lines = re.findall(r"(?m)^  (-[\w-]+(?:, -[\w-]+)*)", help_text)
        listed_flags = ", ".join(option_lines).split(", ")
        missing_flags += [(command, flag) for flag in flags.split() if flag not in listed_flags]
    assert missing_flags == []


def test_commands_keep_json_keys_step_names_and_columns(working_directory):
    commands = [f"{command} --json" for command in JSON_KEYS_BY_COMMAND]
    outputs = run_commands(commands, working_directory)

    missing_keys = []
    for (command, keys_by_path), output in zip(JSON_KEYS_BY_COMMAND.items(), outputs, strict=True):
        for path, keys in keys_by_path.items():
            json_object = get_json_value(json.loads(output), path)
            missing_keys += [(command, path, key) for key in keys.split() if key not in json_object]
    assert missing_keys == []

    run_report = json.loads((working_directory / "run.json").read_text())
    assert run_report["status"] == "done"
    assert [step["step"] for step in run_report["steps"]] == list(KEYS_BY_STEP)
    for step in run_report["steps"]:
        assert_has_names(step, f"step seconds {KEYS_BY_STEP[step['step']]}")

    for file_name, columns in COLUMNS_BY_OUTPUT.items():
        assert_has_columns(pq.read_schema(working_directory / file_name), columns)
    assert_has_names(json.loads((working_directory / "job/scores/_SUCCESS").read_text()), "parts")


def test_python_results_keep_columns_and_attributes(working_directory, tmp_path):
    recipe = working_directory / "recipes/small.toml"
    report = foveal.index(working_directory / "photos", tmp_path / "index", recipe=recipe)
    index = foveal.open(tmp_path / "index")
    matches = index.search(id=["red/000.jpg"], explain=True)

    assert_has_names(dir(report), INDEX_KEYS)
    assert_has_names(dir(index.verify()), "snapshot checked damaged")
    assert_has_names(dir(index.compact()), COMPACT_KEYS)
    assert_has_names(dir(index.gc()), GC_KEYS)
    assert (len(index), index.snapshot) == (report.items, report.snapshot)
    assert_has_columns(index.table().schema, ITEM_COLUMNS)
    assert_has_columns(matches.schema, f"query {MATCH_KEYS} name start end contributions")
    assert_has_columns(index.neighbors().schema, COLUMNS_BY_OUTPUT["neighbors.parquet"])
    assert_has_names(dir(index.show(matches)), "save _repr_html_")
    assert_has_names(dir(index), "_repr_html_")


@pytest.mark.parametrize("function_name", PARAMETERS_BY_FUNCTION)
def test_function_accepts_released_parameters(function_name):
    self_parameter = "self, " if function_name.startswith("Index.") else ""
    released_function = eval(f"lambda {self_parameter}{PARAMETERS_BY_FUNCTION[function_name]}: 0")
    expected = inspect.signature(released_function)
    actual = inspect.signature(operator.attrgetter(function_name)(foveal))

    expected_positional_names = list_positional_names(expected)
    positional_count = len(expected_positional_names)
    assert list_positional_names(actual)[:positional_count] == expected_positional_names
    # `bind` raises TypeError for an unknown keyword, and for a newly required parameter.
    actual.bind(**dict.fromkeys(expected.parameters))
    defaults = {name: parameter.default for name, parameter in expected.parameters.items()}
    actual.bind(**{name: None for name in defaults if defaults[name] is inspect.Parameter.empty})
    for name in defaults.keys() & actual.parameters.keys():
        if defaults[name] not in (None, inspect.Parameter.empty):
            assert actual.parameters[name].default == defaults[name], name


def test_package_exports_released_names():
    assert_has_names(
        foveal.__all__,
        "FovealError Index computing demo evaluate import_table index open restore run "
        "saliency_map serve shots write_saliency",
    )
    assert issubclass(foveal.FovealError, Exception)
    for module_name in "retrieval", "classification", "average_precision":
        assert importlib.util.find_spec(f"foveal.metrics.{module_name}")
