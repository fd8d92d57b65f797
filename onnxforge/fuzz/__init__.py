"""Random models, and the faults that they find in a runtime."""
