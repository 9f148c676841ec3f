from .api import evaluate as evaluate
from .api.index import Index as Index
from .api.index import open as open
from .api.indexing import import_table as import_table
from .api.indexing import index as index
from .api.indexing import restore as restore
from .api.media import saliency_map as saliency_map
from .api.media import shots as shots
from .api.media import write_saliency as write_saliency
from .errors import CorruptDataError as CorruptDataError
from .errors import FormatVersionError as FormatVersionError
from .errors import FovealError as FovealError
from .errors import InvalidInputError as InvalidInputError
from .errors import SafetyCheckError as SafetyCheckError
from .errors import TransientError as TransientError
from .execution.context import computing as computing
from .web.server import serve as serve
from .workflows.demo import demo as demo
from .workflows.job_runner import run as run

__version__: str
