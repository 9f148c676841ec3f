from . import image_encoding as image_encoding
from . import image_outputs as image_outputs
from . import saliency_files as saliency_files
from . import saliency_methods as saliency_methods
from . import shot_records as shot_records
