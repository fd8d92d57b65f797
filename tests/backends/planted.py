"""Runtimes of Neg that misbehave as their option `fault` says."""

import os
import signal
import subprocess
import sys
import time

import numpy as np

__version__ = "1.5"
held = []


class CrashesWhenFreed:
    def __call__(self, inputs):
        return [-inputs["x"]]

    def __del__(self):
        os.abort()


def load(path, fault=""):
    if fault == "refuse":
        raise ValueError("bad\nmodel")
    if fault == "crash early":
        os.abort()
    if fault == "free":
        return CrashesWhenFreed()
    return lambda inputs: run(inputs["x"], fault if inputs["x"].any() else "")


def run(x, fault):
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "lack":
        raise NotImplementedError("Neg")
    if fault == "eat":
        held.append(b"x" * 2**29)
    if fault == "spawn":  # It says when it has started, and holds the pipe open.
        subprocess.Popen(["sh", "-c", 'exec 3>"$0"; echo >&3; sleep 600', os.environ["PIPE"]])
    if fault in ("hang", "eat", "spawn"):
        time.sleep(600)
    if fault == "flood":
        print("noise" * 10**6, file=sys.stderr)
    return {
        "wrong": [x],
        "double": [-x.astype(np.float64)],
        "bare": -x,
        "object": [lambda: x],
        "dict": {"y": -x},
    }.get(fault, [-x])


class Backend:
    @classmethod
    def prepare(cls, model, device="CPU"):
        return cls()

    def run(self, inputs):
        return (-inputs[0],)
