"""The schema of a job file. Its field names are the file's keys."""

from typing import Annotated, Self, TypeVar

from pydantic import Field, field_validator

from foveal.execution.context import DEFAULT_WAIT_SECONDS
from foveal.indexing.options import IndexOptions
from foveal.io.location import Location
from foveal.settings import Settings, make_choice_validator
from foveal.storage.recipe_files import is_recipe_file
from foveal.svm.kernels import PARAMETER_GRIDS

AnyStep = TypeVar("AnyStep", bound=Settings)
_MAX_OPTION_DEPTH = 10


class IndexStep(IndexOptions):
    source: str
    #: The location of the index.
    to: str

    @field_validator("source_options", "index_options")
    @classmethod
    def _validate_depth(cls, options: object) -> object:
        """Reject nesting that would overflow the stack. TOML's dotted keys allow any depth."""
        values = [options]
        for _ in range(_MAX_OPTION_DEPTH + 1):
            tables = [value for value in values if isinstance(value, dict)]
            values = [value for table in tables for value in table.values()]
        if values:
            raise ValueError(f"tables may be nested at most {_MAX_OPTION_DEPTH} deep")
        return options


class ClusterSettings(Settings):
    workers: int | None = Field(default=None, ge=1)
    scheduler: str | None = None
    #: The seconds that the cluster may have no workers before the job fails.
    wait: float = Field(default=DEFAULT_WAIT_SECONDS, ge=0)


class NeighborsStep(Settings):
    out: str
    k: int = Field(default=12, ge=1)
    weights: dict[str, float] = {}


class TrainStep(Settings):
    name: str
    #: Without a label table, an item's label is its directory.
    labels: str | None = None
    kernel: Annotated[str, make_choice_validator("kernel", PARAMETER_GRIDS)] = "poly"
    blocks: tuple[str, ...] | None = None


class ScoreStep(Settings):
    model: str
    out: str
    #: The number of highest-scoring items to keep for each concept.
    top: int | None = Field(default=None, ge=1)


class CleanupStep(Settings):
    compact: bool = True
    keep_days: float = Field(default=30, ge=0)
    grace_hours: float = Field(default=24, ge=0)


class ReportStep(Settings):
    out: str


class Job(Settings):
    index: IndexStep
    cluster: ClusterSettings = ClusterSettings()
    neighbors: NeighborsStep | None = None
    train: tuple[TrainStep, ...] = ()
    score: tuple[ScoreStep, ...] = ()
    cleanup: CleanupStep | None = None
    report: ReportStep | None = None
    #: The JSON file to which the run report is written.
    run_report: str | None = None

    def resolve_locations(self, directory: Location) -> Self:
        """Return this job with its relative locations made absolute, starting at `directory`."""

        def resolve_keys(step: AnyStep, *keys: str) -> AnyStep:
            values = {key: getattr(step, key) for key in keys}
            return step.replace(**{k: resolve_text(text) for k, text in values.items() if text})

        def resolve_text(text: str) -> str:
            path = Location.from_string(text, directory).path
            return f"{path}/" if text.endswith("/") else path

        index = resolve_keys(self.index, "source", "to", "like", "shots")
        return resolve_keys(self, "run_report").replace(
            index=resolve_keys(index, "recipe") if is_recipe_file(index.recipe or "") else index,
            neighbors=self.neighbors and resolve_keys(self.neighbors, "out"),
            train=tuple(resolve_keys(step, "labels") for step in self.train),
            score=tuple(resolve_keys(step, "out") for step in self.score),
            report=self.report and resolve_keys(self.report, "out"),
        )
