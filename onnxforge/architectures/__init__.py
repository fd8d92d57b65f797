"""The model library: real architectures at a tiny size, or from a checkpoint.

The modules, from the bottom up:

- `config`, `checkpoint`: read a `config.json`, and find the tensors of its safetensors files.
- `weight_names`: finds a weight in a checkpoint under any of its names.
- `net`: a place in the tree of weight names, which hands out seeded or stored weights.
- `architecture`: what describes one architecture.
- `blocks`: the mathematics that architectures share.
- `tasks`, `preprocessors`: the inputs, outputs and side files that optimum's loaders expect.
- `encoders`, `decoders`, `seq2seq`, `vision`, `audio`, `multimodal`, `diffusion`, `timm`: the
  families. Each module lists its `ARCHITECTURES`: the one that it is named after, and the close
  relatives.
- `registry`: finds the architectures. `onnxforge.catalog.arch` makes a recipe of each.
"""
