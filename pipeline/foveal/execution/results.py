"""Collection of a job's tables into memory or into an output."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa

from foveal.errors import InvalidInputError
from foveal.execution.executor import Executor, Future, Stage
from foveal.execution.memory import get_available_memory
from foveal.io.outputs import Output

_BYTES_PER_ROW = 100


def validate_result_fits(row_count: int, output: Output | None) -> None:
    """Raise before any work if a result without an `output` would not fit in memory."""
    if output is None and row_count * _BYTES_PER_ROW > get_available_memory():
        raise InvalidInputError(
            f"{row_count:,} rows would not fit in memory; write them to a file with `out=`"
        )


def return_or_write(
    tables: Iterable[pa.Table], schema: pa.Schema, output: Output | None
) -> pa.Table | int:
    """Return `tables` as one table; or write them to `output` and return the row count."""
    if output:
        return output.write_tables(tables, schema)
    return pa.concat_tables([schema.empty_table(), *(table.cast(schema) for table in tables)])


def collect_tables(
    executor: Executor,
    futures: Iterable[Future[pa.Table]],
    schema: pa.Schema,
    output: Output | None,
    stage: Stage | None = None,
) -> pa.Table | int:
    """Like `return_or_write` for the results of tasks. The workers write a directory's parts."""
    if not (output and output.is_directory):
        return return_or_write(executor.iterate_results(futures, stage), schema, output)
    writes = (
        executor.submit(partial(output.write_part, part_number, schema), table)
        for part_number, table in enumerate(futures)
    )
    return output.publish_parts(list(executor.iterate_results(writes, stage)), schema)
