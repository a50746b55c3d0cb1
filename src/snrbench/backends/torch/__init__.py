"""The fast path: per-sample terms, computed once and contracted with coefficients."""
