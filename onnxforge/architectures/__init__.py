"""The model library: real architectures at a tiny size, or from a checkpoint.

The modules, from the bottom up:

- `config`, `checkpoint`: read a `config.json` and safetensors files.
- `net`: a place in the tree of weight names, which hands out seeded or stored weights.
- `blocks`: the mathematics that architectures share.
- `tasks`, `preprocessors`: the inputs, outputs and side files that optimum's loaders expect.
- one package per family, whose modules define an `Architecture` for each key.
- `table`: finds the architectures.
"""
