from . import high_bit_depth as high_bit_depth
from . import images as images
from . import pixels as pixels
from . import sampling as sampling
from . import shots as shots
from . import video as video
