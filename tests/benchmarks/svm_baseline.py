"""The scikit-learn baseline for `foveal train`, with the same kernel and parameter grid."""

from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from foveal.svm.kernels import PARAMETER_GRIDS
from foveal.svm.validation import FOLD_COUNT


def fit_baseline(features, classes):
    """Return a scaler and grid search pipeline, fitted to (n, d) `features` and `classes`."""
    parameter_grid = {
        # Foveal scales the standardized features to a mean squared norm of 1 instead of d.
        "estimator__gamma": [gamma / features.shape[1] for gamma in PARAMETER_GRIDS["poly"].gammas],
        "estimator__C": list(PARAMETER_GRIDS["poly"].costs),
    }
    classifier = OneVsRestClassifier(SVC(kernel="poly", degree=3, coef0=1))
    folds = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=0)
    search = GridSearchCV(classifier, parameter_grid, cv=folds)
    return make_pipeline(StandardScaler(), search).fit(features, classes)
