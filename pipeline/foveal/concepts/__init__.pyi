from . import models as models
from .models import find_model as find_model
from .scoring import score_items as score_items
from .training import retrain_stale_models as retrain_stale_models
from .training import train_model as train_model
from .weight_tuning import tune_weights as tune_weights
