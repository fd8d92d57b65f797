"""Makes inputs for a model, reads and writes data sets, and compares outputs."""
