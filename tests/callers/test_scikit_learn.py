"""What skl2onnx exports, with its default options, gives scikit-learn's own answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, neural_network, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline

import tenfuse

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

X, CLASSES = make_classification(500, 8, n_informative=5, n_classes=3, random_state=0)
X = np.float32(X)
X[:, 7] = np.round(X[:, 7]).clip(-1, 1)
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
GAPS[:, 7] = X[:, 7]
NAMES, TWO, NUMBERS = np.array(["oak", "ash", "élm"])[CLASSES], CLASSES % 2, X[:, 0] * X[:, 1]
FIT = slice(300)
SEEDED = {"random_state": 0}


def prepared(estimator):
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer()
    columns = make_column_transformer(
        (make_pipeline(*steps), [0, 1, 2, 3]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [7]),
    )
    return make_pipeline(columns, estimator)


def session_of(estimator, x, y):
    estimator.fit(x[FIT], y[FIT])
    return tenfuse.InferenceSession(to_onnx(estimator, x[:1]).SerializeToString())


@pytest.mark.parametrize(
    ("estimator", "x", "y"),
    [
        (prepared(linear_model.LogisticRegression()), GAPS, NAMES),
        (neural_network.MLPClassifier([16], max_iter=30, **SEEDED), X, NAMES),
        (svm.SVC(probability=True, **SEEDED), X, NAMES),
        (svm.SVC(kernel="poly", probability=True, **SEEDED), X, TWO),
        (ensemble.RandomForestClassifier(10, **SEEDED), X, TWO),
        (ensemble.RandomForestClassifier(10, max_depth=6, **SEEDED), X, NAMES),
        (ensemble.HistGradientBoostingClassifier(max_iter=10, max_depth=4), GAPS, TWO),
        (ensemble.GradientBoostingClassifier(n_estimators=20, **SEEDED), X, TWO),
        (ensemble.GradientBoostingClassifier(n_estimators=10, **SEEDED), X, CLASSES),
    ],
)
def test_a_classifier(estimator, x, y):
    labels, scores = session_of(estimator, x, y).run(None, {"X": x})
    if isinstance(scores, list):
        scores = [[row[name] for name in estimator.classes_] for row in scores]
    assert_array_equal(labels, estimator.predict(x))
    assert_allclose(scores, estimator.predict_proba(x), atol=2e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.Ridge(),
        neural_network.MLPRegressor(hidden_layer_sizes=[16], max_iter=30, **SEEDED),
        svm.SVR(),
        ensemble.RandomForestRegressor(10, max_depth=6, **SEEDED),
        ensemble.GradientBoostingRegressor(n_estimators=20, **SEEDED),
    ],
)
def test_a_regressor(estimator):
    (values,) = session_of(estimator, X, NUMBERS).run(None, {"X": X})
    assert_allclose(values[:, 0], estimator.predict(X), rtol=1e-5, atol=2e-5)
