from . import outputs as outputs
from . import overwrite_policy as overwrite_policy
