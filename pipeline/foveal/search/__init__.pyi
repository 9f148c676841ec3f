from . import query_images as query_images
from .engine import SearchEngine as SearchEngine
from .engine import SearchFilters as SearchFilters
