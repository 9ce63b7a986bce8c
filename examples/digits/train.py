"""Train the digit classifier, and write model.onnx and sample.json beside this file.

    pip install scikit-learn onnx && python examples/digits/train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(1998), from the UCI Machine Learning Repository, under CC BY 4.0.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).parent
DARKEST = 16

NETWORK = f"""
<ir_version: 8, opset_import: ["": 17]>
digits (float[batch, 8, 8] image) => (int64[batch] digit, float[batch, 10] probabilities)
<float darkest = {{{DARKEST}}}>
{{
    pixels = Flatten(image)
    scaled = Div(pixels, darkest)
    sums = Gemm(scaled, weights0, bias0)
    hidden = Relu(sums)
    scores = Gemm(hidden, weights1, bias1)
    probabilities = Softmax(scores)
    digit = ArgMax<axis = 1, keepdims = 0>(scores)
}}
"""

images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(images, labels, random_state=0)
classifier = MLPClassifier((48,), max_iter=1000, random_state=0).fit(train_images / DARKEST, train_labels)
print(f"Accuracy on {len(test_labels)} held-out images: {classifier.score(test_images / DARKEST, test_labels):.1%}")

model = onnx.parser.parse_model(NETWORK)
for kind, arrays in ("weights", classifier.coefs_), ("bias", classifier.intercepts_):
    for layer, array in enumerate(arrays):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), f"{kind}{layer}"))
onnx.checker.check_model(model, full_check=True)
onnx.save(model, FOLDER / "model.onnx")

seven = test_images[test_labels == 7][0].reshape(8, 8)
rows = ",\n".join(f"  [{', '.join(f'{pixel:2.0f}' for pixel in row)}]" for row in seven)
(FOLDER / "sample.json").write_text(f"[[\n{rows}\n]]\n")
