"""Runs models. A runtime is imported in a worker process only."""
