import numpy as np
import onnxruntime
import pytest
from sklearn.base import is_regressor

import widemargin


def session_of(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)


@pytest.fixture(scope="session")
def exported():
    """Export a model, check its answers on X, and return the session."""

    def check(model, X, inputs=None):
        session = session_of(widemargin.to_onnx(model))
        inputs = inputs or {"X": X.toarray() if hasattr(X, "toarray") else np.asarray(X, float)}
        predictions, *others = session.run(None, inputs)
        if is_regressor(model):
            np.testing.assert_allclose(predictions, model.predict(X), rtol=1e-9, atol=1e-8)
        else:
            assert predictions.tolist() == model.predict(X).tolist()
        assert len(others) == hasattr(model, "predict_proba")
        for probabilities in others:
            np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-8)
        return session

    return check
