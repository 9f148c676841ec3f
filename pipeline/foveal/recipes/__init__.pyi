from . import extractor as extractor
from . import image_context as image_context
