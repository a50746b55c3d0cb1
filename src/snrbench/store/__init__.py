"""Reading and writing datasets: their layout, provenance and collection."""
