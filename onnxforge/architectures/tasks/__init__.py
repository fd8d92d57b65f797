"""The files, inputs and outputs of each task, as the loaders of optimum expect them."""
