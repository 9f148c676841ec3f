from . import compaction as compaction
from . import edits as edits
from . import exchange as exchange
from . import garbage_collection as garbage_collection
from . import integrity as integrity
