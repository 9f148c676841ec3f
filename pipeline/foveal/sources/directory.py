"""A directory or object prefix as a source. A file's id is its path below it."""

from collections.abc import Iterator

from foveal.io import names
from foveal.io.location import Location
from foveal.sources.source import FileBatch, ListingRequest, Source


class DirectorySource(Source):
    kind: str = "directory"

    @classmethod
    def is_source_at(cls, location: Location) -> bool:
        return location.is_directory()

    def list_batches(self, request: ListingRequest) -> Iterator[FileBatch]:
        skipped_name = self.root.get_relative_name(request.skipped_directory)
        is_excluded = names.compile_globs(self.exclude)

        def should_enter(directory: str) -> bool:
            is_skipped = skipped_name and directory.startswith(f"{skipped_name}/")
            return not (
                is_skipped or names.is_in_system_directory(directory) or is_excluded(directory[:-1])
            )

        for files in self.root.walk(should_enter, request.gaps):
            yield FileBatch([file for file in files if request.is_selected(file.name)])
