"""Exports of scikit-learn, XGBoost and LightGBM, against ONNX Runtime."""

import json

import cli
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import xgboost
import zoo
from onnxmltools.convert.common.data_types import FloatTensorType, StringTensorType
from sklearn import (
    compose,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

GAPPED, TWO = zoo.table(400, 0)
FULL = np.nan_to_num(GAPPED)
REAL = FULL[:, 0] * FULL[:, 1] + FULL[:, 2]
FOUR = np.digitize(REAL, [-1, 0, 1]) * 10
TARGETS = {
    "two": TWO,
    "four": FOUR,
    "words": np.array(["no", "yes", "perhaps", "né"])[FOUR // 10],
    "real": REAL,
    "reals": np.stack([REAL, FULL[:, 3]], 1),
    "none": None,
}


def check(model, inputs, folder):
    path = folder / "model.onnx"
    onnx.save(model, str(path))
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    numbers = {name: array for name, array in inputs.items() if array.dtype != object}
    flags = []
    for name in inputs.keys() - numbers.keys():
        (folder / f"{name}.json").write_text(json.dumps(inputs[name].tolist()))
        flags += ["-i", f"{name}=@{folder}/{name}.json"]
    ours = cli.report("run", path, numbers, *flags)
    for port, value in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        if isinstance(value, list):
            value = np.array([[row[key] for key in sorted(row)] for row in value])
        if value.dtype.kind == "f":
            got = np.array(ours[port.name], float)
            assert cli.difference({"y": got}, {"y": value}) <= cli.TOLERANCE, port.name
        else:
            assert ours[port.name] == value.tolist(), port.name


CLASSIFIERS = [
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(11, random_state=0),
    ensemble.ExtraTreesClassifier(11, min_samples_leaf=3, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=12, random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=12),
    linear_model.LogisticRegression(),
    linear_model.LogisticRegression(multi_class="ovr"),
    linear_model.RidgeClassifier(),
    svm.LinearSVC(dual=False),
    svm.SVC(),
    svm.SVC(probability=True, random_state=0),
    svm.SVC(kernel="poly", degree=3, coef0=1, decision_function_shape="ovo"),
    svm.SVC(kernel="linear"),
    naive_bayes.GaussianNB(),
    neighbors.KNeighborsClassifier(1),
    neural_network.MLPClassifier(8, max_iter=20, random_state=0),
]
CASES = [(model, target) for model in CLASSIFIERS for target in ("two", "four", "words")] + [
    (tree.DecisionTreeRegressor(random_state=0), "reals"),
    (ensemble.RandomForestRegressor(9, random_state=0), "real"),
    (ensemble.GradientBoostingRegressor(n_estimators=20), "real"),
    (ensemble.AdaBoostRegressor(n_estimators=4, random_state=0), "real"),
    (ensemble.IsolationForest(n_estimators=3, random_state=0), "none"),
    (linear_model.LinearRegression(), "reals"),
    (svm.SVR(), "real"),
    (svm.SVR(kernel="sigmoid"), "real"),
    (svm.OneClassSVM(), "none"),
    (feature_selection.SelectKBest(k=5), "two"),
    (preprocessing.Binarizer(threshold=0.3), "none"),
    (preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), "none"),
    (preprocessing.RobustScaler(), "none"),
    *((preprocessing.Normalizer(norm), "none") for norm in ("l1", "l2", "max")),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("estimator", "target"), CASES, ids=lambda x: str(x).replace(" ", ""))
def test_scikit_learn(estimator, target, tmp_path):
    estimator.fit(FULL, TARGETS[target])
    model = skl2onnx.to_onnx(estimator, FULL[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    check(model, {"X": np.nan_to_num(zoo.table(75, 1)[0])}, tmp_path)


def test_a_table_of_numbers_and_words(tmp_path):
    frame = pd.DataFrame({"age": GAPPED[:, 0], "city": TARGETS["words"], "floor": FOUR})
    frame["kind"] = np.where(FULL[:, 5] > 0, "flat", "house")
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["age"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city"]),
        (preprocessing.OneHotEncoder(), ["floor"]),
        (preprocessing.OrdinalEncoder(), ["kind"]),
    )
    steps = make_pipeline(columns, linear_model.LogisticRegression()).fit(frame, TWO)
    frame.loc[3, "city"] = "unheard of"
    inputs = {name: frame[[name]].to_numpy() for name in frame}
    check(skl2onnx.to_onnx(steps, frame[:1]), inputs, tmp_path)


@pytest.mark.parametrize("options", [{}, {"separators": [" ", "[,.]"]}], ids=str)
def test_text(options, tmp_path):
    texts = np.array(["A fine, fine film.", "dull", "not fine at all", "I", "très dull"], object)
    vectorizer = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2), lowercase=False)
    steps = make_pipeline(vectorizer, linear_model.LogisticRegression()).fit(texts, TWO[:5])
    ports = [("X", StringTensorType([None, 1]))]
    model = skl2onnx.convert_sklearn(steps, initial_types=ports, options={id(vectorizer): options})
    check(model, {"X": texts[:, None]}, tmp_path)


@pytest.mark.parametrize("rows", [1, 3, 6, 201])
@pytest.mark.parametrize("target", ["two", "four", "real"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_with_missing_values(library, target, rows, tmp_path):
    y = FOUR // 10 if target == "four" else TARGETS[target]
    train, test = GAPPED.copy(), zoo.table(rows, 1)[0]
    ports = [("X", FloatTensorType([None, 30]))]
    if library == "xgboost":
        kind = xgboost.XGBRegressor if target == "real" else xgboost.XGBClassifier
        trees = kind(n_estimators=21, n_jobs=1).fit(train, y)
        model = onnxmltools.convert_xgboost(trees, initial_types=ports)
    else:
        train[:, 7], test[:, 7] = FOUR // 10 + TWO, np.arange(rows) % 6
        kind = lightgbm.LGBMRegressor if target == "real" else lightgbm.LGBMClassifier
        trees = kind(n_estimators=21, min_child_samples=3, min_data_per_group=5, n_jobs=1)
        model = onnxmltools.convert_lightgbm(
            trees.fit(train, y, categorical_feature=[7]), initial_types=ports
        )
    check(model, {"X": test}, tmp_path)
