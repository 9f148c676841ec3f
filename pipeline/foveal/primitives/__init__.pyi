from . import resize as resize
