"""Running a job file: indexing and the steps after it, in one command for schedulers."""

import json
import re
import time
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from itertools import permutations
from typing import Any, Literal, NotRequired, TypedDict

from foveal import reports
from foveal.api.index import Index
from foveal.api.index import open as open_index
from foveal.errors import FovealError, InvalidInputError, SafetyCheckError
from foveal.execution.context import AnyClient, ExecutionContext, computing
from foveal.indexing.synchronization import synchronize_index
from foveal.io.location import Location, PathLike
from foveal.io.outputs import Output
from foveal.io.overwrite_policy import ProtectedLocations, validate_output_file
from foveal.io.storage_options import validate_storage_options
from foveal.progress import logger
from foveal.redaction import redact_secrets
from foveal.storage.locations import resolve_location
from foveal.workflows.job_file import (
    CleanupStep,
    Job,
    NeighborsStep,
    ReportStep,
    ScoreStep,
    TrainStep,
)

#: One step's `step` name and `seconds`, with the keys of its command's JSON or an `error`.
StepReport = dict[str, Any]
Status = Literal["running", "done", "incomplete", "failed"]
# These lines locate the run report, and can be parsed despite a syntax error in another line.
_REPORT_LOCATION_LINE = re.compile(r"^[ \t]*(?:run_report|index_options)\b.*\n?", re.MULTILINE)


class RunReport(TypedDict):
    status: Status
    #: Present if the status is "failed".
    error: NotRequired[str]
    started: str
    seconds: float
    steps: list[StepReport]


def run(
    job_file: PathLike,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float | None = None,
) -> RunReport:
    """Run the steps of a job file.

    If indexing fails, this raises. If a later step fails, the steps that do not depend on it
    still run, and the status is "incomplete".

    Parameters
    ----------
    job_file
        A TOML file. Its relative locations start at the directory that contains it.
    workers, scheduler, client, wait
        Where the job runs; see `computing`. They take precedence over the file's `[cluster]`.

    Returns
    -------
    dict
        The run report: `status`, `started`, `seconds` and the statistics of the `steps`.

    Examples
    --------
    >>> foveal.run("nightly.toml")["status"]
    'done'
    """
    file = Location.from_string(job_file)
    content, recorder = file.read_bytes(), _RunRecorder()
    try:
        job = Job.from_toml(content, file.name).resolve_locations(file.parent)
        recorder.location = _validate_outputs(file, job)
        recorder.publish_report("running")
        if workers is None and scheduler is None and client is None:
            workers, scheduler = job.cluster.workers, job.cluster.scheduler
        wait = job.cluster.wait if wait is None else wait
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            _run_steps(job, execution, recorder)
    except BaseException as error:
        recorder.location = recorder.location or _find_previous_report(file, content)
        with suppress(FovealError):
            recorder.publish_report("failed", _describe_error(error))
        raise
    has_errors = any("error" in step for step in recorder.steps)
    is_incomplete = has_errors or recorder.steps[0]["retryable"]
    return recorder.publish_report("incomplete" if is_incomplete else "done")


class _RunRecorder:
    """Collects the steps' statistics, and writes the run report to `location` if that is set."""

    def __init__(self) -> None:
        self.location: Location | None = None
        self.steps: list[StepReport] = []
        self._start_time = datetime.now(UTC)

    def record_step(self, name: str, action: Callable[[], Mapping[str, object]]) -> bool:
        """Run one step, and return whether it succeeded. A failure of `index` is raised."""
        start_time = time.monotonic()
        try:
            statistics = action()
        except Exception as error:
            if name == "index":
                raise
            statistics = {"error": _describe_error(error)}
            is_expected = isinstance(error, FovealError)
            logger.error("Step %s failed: %s", name, statistics["error"], exc_info=not is_expected)
        seconds = round(time.monotonic() - start_time, 2)
        self.steps.append({"step": name, "seconds": seconds, **statistics})
        return "error" not in statistics

    def publish_report(self, status: Status, error: str | None = None) -> RunReport:
        """Write and return the report of the steps so far."""
        report = RunReport(
            status=status,
            started=self._start_time.isoformat(timespec="seconds"),
            seconds=round((datetime.now(UTC) - self._start_time).total_seconds(), 2),
            steps=self.steps,
        )
        if error:
            report["error"] = error
        if self.location:
            self.location.write_bytes(json.dumps(report, indent=1).encode())
        return report


def _find_previous_report(job_file: Location, content: bytes) -> Location | None:
    """Return the existing run report that an invalid or refused job names in `content`."""
    text = content.decode("utf-8-sig", "replace")
    with suppress(FovealError, AttributeError, ValueError, KeyError, TypeError, RecursionError):
        try:
            values = tomllib.loads(text)
        except (ValueError, RecursionError):
            values = tomllib.loads("".join(_REPORT_LOCATION_LINE.findall(text)))
        options = values.get("index", values).get("index_options")
        location = Location.from_string(values["run_report"], job_file.parent).with_options(options)
        if json.loads(location.read_bytes()).keys() >= RunReport.__required_keys__:
            return location
    return None


def _validate_outputs(job_file: Location, job: Job) -> Location | None:
    """Raise if an output of `job` overlaps another or an input. Return the report's location."""
    step = job.index
    validate_storage_options(step.index_options or {}, "index_options")
    root = Location.from_string(step.to).with_options(step.index_options)
    source = Location.from_string(step.source).with_options(step.source_options)
    indexes = (root, Location.from_string(step.like)) if step.like else (root,)
    inputs = filter(None, (step.recipe, *(train_step.labels for train_step in job.train)))
    protected = ProtectedLocations(indexes, (job_file, source, *map(Location.from_string, inputs)))

    def locate_output(out: str) -> Location:
        return resolve_location(out, root, source, is_output=True)

    tables = [("neighbors", job.neighbors.out)] if job.neighbors else []
    tables += [("score", score_step.out) for score_step in job.score]
    outputs = [out for _, out in tables] + [job.run_report, job.report.out if job.report else None]
    for outer, inner in permutations(map(locate_output, filter(None, outputs)), 2):
        if outer.get_relative_name(inner) is not None:
            raise SafetyCheckError(
                f"{job_file.name}: the outputs {outer} and {inner} overlap; give each its own path"
            )
    for command, out in tables:
        Output.from_argument(out, locate_output(out), command, protected)
    if job.report:
        protected.validate_output(reports.pages.validate_page_output(locate_output(job.report.out)))
    if not job.run_report:
        return None
    report_location = locate_output(job.run_report)
    validate_output_file(report_location, "run", protected)
    return report_location


def _run_steps(job: Job, execution: ExecutionContext, recorder: _RunRecorder) -> None:
    def run_index_step() -> StepReport:
        source, root = Location.from_string(job.index.source), Location.from_string(job.index.to)
        # A job file states the whole configuration, so no setting is inherited from the index.
        return asdict(
            synchronize_index(execution, source, root, job.index, inherits_settings=False)
        )

    def run_neighbors_step(step: NeighborsStep) -> StepReport:
        row_count = index.neighbors(step.k, out=step.out, weights=step.weights, client=execution)
        return {"out": step.out, "rows": row_count, "snapshot": index.snapshot}

    def run_train_step(step: TrainStep) -> Mapping[str, object]:
        report = index.train(
            step.name,
            step.labels,
            kernel=step.kernel,
            blocks=step.blocks,
            allow_fewer_labels=False,
            client=execution,
        )
        for concept in report["not_validated"]:
            logger.warning("Concept %r has too few labels to be cross-validated", concept)
        return report

    def run_score_step(step: ScoreStep) -> StepReport:
        if step.model in failed_models:
            raise InvalidInputError(f"skipped, because training the model {step.model!r} failed")
        row_count = index.score(step.model, out=step.out, top=step.top, client=execution)
        return {"out": step.out, "rows": row_count, "snapshot": index.snapshot}

    def run_cleanup_step(step: CleanupStep) -> StepReport:
        compaction = asdict(index.compact(client=execution)) if step.compact else {}
        return compaction | asdict(index.gc(step.keep_days, step.grace_hours))

    def run_report_step(step: ReportStep) -> StepReport:
        index.report(step.out, steps=recorder.steps, client=execution)
        return {"out": step.out, "snapshot": index.snapshot}

    recorder.record_step("index", run_index_step)
    if job.index.dry_run:
        return
    index: Index = open_index(job.index.to, storage_options=job.index.index_options)
    if job.neighbors:
        recorder.record_step("neighbors", partial(run_neighbors_step, job.neighbors))
    failed_models = {
        step.name
        for step in job.train
        if not recorder.record_step("train", partial(run_train_step, step))
    }
    for step in job.score:
        recorder.record_step("score", partial(run_score_step, step))
    if job.cleanup:
        recorder.record_step("cleanup", partial(run_cleanup_step, job.cleanup))
    if job.report:
        recorder.record_step("report", partial(run_report_step, job.report))


def _describe_error(error: BaseException) -> str:
    if isinstance(error, FovealError):
        return str(error)
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return "the run was interrupted"
    return redact_secrets(f"unexpected {type(error).__name__}: {error}")
