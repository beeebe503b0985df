"""Which measurements of cell nuclei tell a malignant tumour from a benign one?

Logistic regression with an L1 penalty keeps a few of the thirty, and sets the rest to zero.

The data is the Breast Cancer Wisconsin (Diagnostic) set of William H. Wolberg, W. Nick Street and
Olvi L. Mangasarian, from the UCI Machine Learning Repository. It ships inside scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer

import talweg as tw

tumours = load_breast_cancer()
A = (tumours.data - tumours.data.mean(axis=0)) / tumours.data.std(axis=0)
y = np.where(tumours.target_names[tumours.target] == "malignant", 1.0, -1.0)

# The model, as it is written on paper.
x = tw.Variable(A.shape[1], name="x")
c = tw.Variable(name="c")
mu = tw.Parameter(10.0, name="mu")
margin = y * (A @ x + c)
problem = tw.Problem(minimize=np.sum(np.log(1 + np.exp(-margin))) + mu * tw.norm1(x))

print(f"Breast Cancer Wisconsin (Diagnostic): {len(A)} tumours, {A.shape[1]} measurements of each")
print("Data by W. H. Wolberg, W. N. Street and O. L. Mangasarian, UCI Machine Learning Repository")
print("\nTHE MODEL", problem, sep="\n")
print("\nTHE ROUTE", problem.explain(), sep="\n")

print("\nTHE CERTIFICATE (the first run compiles for a few seconds)", flush=True)
result = problem.solve()
print(f"status        {result.status}")
print(f"objective     {result.objective:.10f}")
print(f"lower bound   {result.certificate.bound:.10f}  (no x and c can do better)")
print(f"relative gap  {result.certificate.gap:.1e}")

print("\nTHE COEFFICIENTS (log-odds of malignancy per standard deviation)")
coefficients = result[x]
kept = np.count_nonzero(coefficients)
for j in np.argsort(-abs(coefficients))[:kept]:
    print(f"{tumours.feature_names[j]:<24}{coefficients[j]:+.4f}")
print(f"{'(intercept)':<24}{result[c]:+.4f}")

print(f"\nThe other {x.size - kept} coefficients are exactly zero.")
print(f"The fit classifies {np.mean(result[margin] > 0):.1%} of its training data correctly.")
