"""Runs models. A runtime is imported in a worker process only.

`protocol` says what a runtime's file provides, and `runner` runs any of them.
"""
