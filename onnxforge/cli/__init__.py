"""The command line: each command parses its arguments, calls one function and prints.

Command modules import the layers inside their functions, so that `--help` stays quick.
"""
