"""Train a scikit-learn pipeline, export it, and let opdock say which grower made a wine.

    pip install scikit-learn skl2onnx
    python examples/wine_forest.py

The data is scikit-learn's copy of "Wine" by S. Aeberhard and M. Forina (1992), from the UCI Machine Learning
Repository, under CC BY 4.0.
"""

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import opdock

measurements, growers = load_wine(return_X_y=True)
measurements = measurements.astype(np.float32)
measurements[np.random.default_rng(0).random(measurements.shape) < 0.05] = np.nan  # some were not taken
known, new, known_growers, new_growers = train_test_split(measurements, growers, random_state=0)
pipeline = make_pipeline(SimpleImputer(), StandardScaler(), RandomForestClassifier(random_state=0))
pipeline.fit(known, known_growers)

# Without ZipMap, the probabilities are one array and not a dict for each row, and a run is one native call.
session = opdock.InferenceSession(to_onnx(pipeline, known[:1], options={"zipmap": False}))
for row in session.placement():
    print(f"{row.op_type} runs on {row.provider}")

labels, probabilities = session.run(None, {"X": new})
print(f"Right for {(labels == new_growers).sum()} of {len(new)} held-out wines.")
print(f"The same label as scikit-learn's for {(labels == pipeline.predict(new)).sum()} of them.")
print(f"The first is by grower {labels[0]}, with a probability of {probabilities[0].max():.0%}.")
