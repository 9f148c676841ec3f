from . import ann_index as ann_index
from .approximate import find_approximate_neighbors as find_approximate_neighbors
from .exact import find_neighbors as find_neighbors
