import numpy as np
import pytest
from numpy.testing import assert_allclose

from secateur.inspection.partial_dependence import PartialDependence
from tests.model_fixtures import SCRIPT, TASKS, get_fitted_model, make_table


@pytest.mark.parametrize("task", TASKS)
def test_partial_dependence_matches_mean_prediction(task):
    model, X, grid = get_fitted_model(task), make_table(50), np.linspace(-2, 2, 20)
    dependence = PartialDependence.from_model(model, X)
    actual = dependence.compute_mean(dependence.group_by_period(0)[None], grid)
    predict = getattr(model, "predict_proba", model.predict)
    expected = [predict(X.assign(**{SCRIPT: value})).mean(axis=0) for value in grid]
    assert_allclose(actual.squeeze(), expected)
