"""Do the backends agree? Each runs a probe on its own, and NumPy compares what they stored."""

AGREE, DISAGREE, INCONCLUSIVE, UNCHECKED = "agree", "disagree", "inconclusive", ""

# The bound, with the other summaries of the weights, is compared like one more parameter.
BOUND = "bound"

# The probe's sizes all differ, so that no swapped axis goes unseen.
M, K, POINTS, REPLICATES = 3, 5, 7, 2
STEPS = 20

TOLERANCES = {"gradient": 1e-9, "twin": 1e-9, "training": 1e-6}
