from . import classes as classes
from . import classification as classification
from . import concepts as concepts
from . import retrieval as retrieval
from . import saliency as saliency
