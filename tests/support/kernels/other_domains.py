"""ai.onnx.ml, ONNX Runtime's blocked layout, and operators that have left ONNX."""

from .draw import Combination, data, indices, ints, makes

ML = "ai.onnx.ml"
NCHWC = "com.microsoft.nchwc"


def features(d, width, dtypes=("float32",)):
    return data(*d.choice([[], [d.size()], [d.size()]]), width, dtype=d.choice(dtypes))


@makes("Scaler Normalizer Binarizer Imputer LabelEncoder OneHotEncoder", ML)
def element_wise(d, op):
    attributes = {
        "Scaler": {"scale": [2.0], "offset": [0.0]},
        "Normalizer": {"norm": "L1"},
        "Imputer": {"imputed_value_floats": [0.0]},
        "LabelEncoder": {"keys_floats": [1.0], "values_int64s": [4]},
        "OneHotEncoder": {"cats_int64s": list(range(d.size()))},
    }
    return Combination(features(d, d.size(), ["float32", "float64"]), **attributes.get(op, {}))


@makes("ArrayFeatureExtractor", ML)
def extractor(d, op):
    return Combination(data(*d.sizes(d.size(3))), indices(*d.sizes(d.randint(0, 2))))


@makes("FeatureVectorizer", ML)
def vectorizer(d, op):
    rows, widths = d.sizes(d.flag()), d.sizes(d.size(3))
    return Combination(*(data(*rows, d.size()) for _ in widths), inputdimensions=widths)


@makes("LinearRegressor LinearClassifier", ML)
def linear(d, op):
    width, rows = d.sizes(2, 4)
    common = {"coefficients": [1.0] * width * rows, "intercepts": [0.0] * rows}
    if op == "LinearRegressor":
        return Combination(features(d, width), targets=rows, **common)
    labels = list(range(max(rows, d.size(2))))
    return Combination(features(d, width), classlabels_ints=labels, outputs=2, **common)


@makes("SVMRegressor", ML)
def svm_regressor(d, op):
    width = d.size()
    return Combination(
        features(d, width), coefficients=[1.0] * width, rho=[0.0], kernel_params=[1.0] * 3
    )


@makes("SVMClassifier", ML)
def svm_classifier(d, op):
    width, classes = d.size(), d.randint(2, 5)
    pairs, uses_vectors = [1.0] * (classes * (classes - 1) // 2), d.flag()
    fitted = d.maybe(pairs) if uses_vectors else None
    return Combination(
        features(d, width),
        classlabels_ints=list(range(classes)),
        coefficients=[1.0] * classes * (classes - 1 if uses_vectors else width),
        vectors_per_class=[1] * classes if uses_vectors else None,
        support_vectors=[1.0] * classes * width if uses_vectors else None,
        kernel_params=[1.0] * 3,
        prob_a=fitted,
        prob_b=fitted,
        rho=pairs,
        outputs=2,
    )


@makes("TreeEnsembleRegressor TreeEnsembleClassifier", ML)
def one_leaf(d, op):
    columns, kind = d.randint(2, 5), "target" if op.endswith("Regressor") else "class"
    lists = "treeids nodeids featureids truenodeids falsenodeids".split()
    tree = {f"nodes_{name}": [0] for name in lists} | {
        "nodes_modes": ["LEAF"],
        "nodes_values": [0.0],
    }
    tree |= {f"{kind}_{name}": [0] for name in ("treeids", "nodeids", "ids")}
    tree[f"{kind}_weights"] = [1.0]
    if kind == "target":
        return Combination(features(d, 3), n_targets=columns, **tree)
    return Combination(features(d, 3), classlabels_int64s=list(range(columns)), outputs=2, **tree)


@makes("Conv MaxPool AveragePool GlobalMaxPool GlobalAveragePool Upsample", NCHWC)
def blocked(d, op):
    x, window = data(d.size(2), 16 * d.size(2), *d.sizes(2, 12)), d.window(2, op != "AveragePool")
    if op == "Conv":
        return Combination(x, data(16 * d.size(2), x.shape[1], *window["kernel_shape"]), **window)
    if op == "Upsample":
        return Combination(x, scales=[1, 1, *d.sizes(2, 3)])
    return Combination(x, **({} if op.startswith("Global") else window | {"ceil_mode": d.flag()}))


@makes("ReorderInput ReorderOutput", NCHWC)
def reorder(d, op):
    is_last, (batch, *sizes) = d.flag(), d.sizes(3)
    if op == "ReorderOutput":
        return Combination(data(batch, 32, *sizes), channels=d.size(32), channels_last=is_last)
    channels = 4 * d.size(10)
    x = data(batch, *sizes, channels) if is_last else data(batch, channels, *sizes)
    return Combination(x, channels_last=is_last)


@makes("Affine ImageScaler ParametricSoftplus Scale ScaledTanh Crop")
def legacy(d, op):
    attributes = {
        "ImageScaler": {"bias": [0.0] * 3, "scale": 1.0},
        "Scale": {"scale": 2.0},
        "Crop": {"border": d.sizes(4, 2, 0), "scale": d.maybe(d.sizes(2, 3))},
    }
    chosen = attributes.get(op, {"alpha": 1.0, "beta": 1.0})
    return Combination(data(d.size(), 3, *d.sizes(2, 9)), opset=8, **chosen)


@makes("DynamicSlice")
def dynamic_slice(d, op):
    x = data(*d.shape(1))
    axes = d.axes(x.ndim, 1)
    starts, ends = (ints(d.sizes(len(axes), 6, -6)) for _ in range(2))
    return Combination(x, starts, ends, d.maybe(ints(axes)), opset=8)
