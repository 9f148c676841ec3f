from . import evaluate as evaluate
