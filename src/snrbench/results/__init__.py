"""The datasets: their layout, provenance, storage and collection."""
