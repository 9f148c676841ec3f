from . import gallery as gallery
from . import notebook as notebook
from . import overview as overview
from . import pages as pages
from . import result_pages as result_pages
