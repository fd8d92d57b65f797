"""Scores runtimes on cases: finds the cases, runs them, and checks them against a baseline."""
