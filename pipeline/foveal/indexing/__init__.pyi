from . import options as options
from . import synchronization as synchronization
