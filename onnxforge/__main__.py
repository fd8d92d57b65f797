"""Run the command line as `python -m onnxforge`."""

from onnxforge.cli.app import main

if __name__ == "__main__":
    main()
