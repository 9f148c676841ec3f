"""SVM training in the calling process, without an index."""

from foveal.svm.grid_search import plan_final_fits, plan_trials
from foveal.svm.model import merge_models
from foveal.svm.tasks import run_final_fit, run_trial


def train_svm_model(training_set, kernel_name="poly", seed=0):
    """Run the grid search and the final fits on `training_set`, and return the model."""
    targets = training_set.targets
    trials = plan_trials(targets, training_set.concepts, kernel_name, worker_count=1, seed=seed)
    results = [run_trial(training_set, trial) for trial in trials]
    fits = plan_final_fits(targets, results, worker_count=1)
    return merge_models([run_final_fit(training_set, fit) for fit in fits])
