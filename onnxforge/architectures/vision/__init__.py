"""Models of images: transformers and convolutional networks."""

# The module of each architecture that is not in one of its own name.
DEFINED_IN = {
    "convnextv2": "convnext",
    "data2vec_vision": "beit",
    "deit": "vit",
    "mobilenet_v1": "mobilenet",
    "mobilenet_v2": "mobilenet",
    "table-transformer": "detr",
}
