"""An example of a new kind of source. It is a module so that worker processes can import it."""

import json

from foveal.sources.source import FileBatch, Source


class JsonCatalogSource(Source):
    """A JSON object that maps each id to a path, which starts at the catalog's directory."""

    is_explicit = True

    @classmethod
    def is_source_at(cls, location):
        return location.name.endswith(".catalog.json")

    def list_batches(self, request):
        for file_id, path in json.loads(self.location.read_bytes()).items():
            if request.is_selected(file_id, path):
                file = self.location.parent / path
                yield FileBatch([file.stat()._replace(name=file_id)], [file.url])
