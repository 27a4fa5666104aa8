"""Which of 30 correlated cell measurements tell malignant from benign tumours?

The data are scikit-learn's copy of the Breast Cancer Wisconsin (Diagnostic) set.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import pymc_dpp as dpp


def main(draws: int = 1000) -> float:
    X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    train, test, y_train, y_test = train_test_split(X, 1 - benign, random_state=0)

    run = {"draws": draws, "tune": draws // 2, "random_seed": 0}
    fit = dpp.select(train, y_train, family="bernoulli", **run)

    inclusion = fit.terms()["inclusion"]
    print(inclusion.head(8).round(2).to_string())
    print(fit.credible_sets().round(2).to_string())
    accuracy = float(((fit.predict(test)["mean"] > 0.5) == y_test).mean())
    print(f"Held-out accuracy with {inclusion.sum():.1f} measurements on average: {accuracy:.3f}")
    return accuracy


if __name__ == "__main__":
    main()
