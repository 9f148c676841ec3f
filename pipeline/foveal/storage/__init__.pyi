from . import attached_vectors as attached_vectors
from . import lazy_arrays as lazy_arrays
from . import recipe_files as recipe_files
from . import repository as repository
from . import zarr_groups as zarr_groups
