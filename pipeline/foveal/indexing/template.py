"""Starting an index from the vocabulary and the models of another (`like`)."""

from foveal.storage import parquet
from foveal.storage.manifest import StoredFile
from foveal.storage.snapshot import Snapshot


def copy_from_template(template: Snapshot, draft: Snapshot) -> Snapshot:
    """Copy the template's vocabulary and current models, so that `draft` does not depend on it."""

    def copy_file(file: StoredFile) -> StoredFile:
        directory = file.name.partition("/")[0]
        return parquet.write_table(draft.root, directory, parquet.read_table(template.root, file))

    vocabulary = template.manifest.vocabulary
    if vocabulary:
        vocabulary = vocabulary.replace(file=copy_file(vocabulary.file), is_borrowed=True)
    models = {
        name: model.replace(arrays=copy_file(model.arrays), labels=copy_file(model.labels))
        for name, model in template.manifest.models.items()
        if model.descriptor_hash == template.manifest.compute_descriptor_hash()
        and name not in draft.manifest.models
    }
    return draft.make_draft(vocabulary=vocabulary, models=draft.manifest.models | models)
