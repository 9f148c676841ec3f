from . import fusion as fusion
from . import kernels as kernels
