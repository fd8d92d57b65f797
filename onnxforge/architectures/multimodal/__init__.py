"""Models of images and text together."""

# The module of each architecture that is not in one of its own name.
DEFINED_IN = {
    "donut": "vision_encoder_decoder",
    "perceiver_text": "perceiver",
    "perceiver_vision": "perceiver",
    "trocr": "vision_encoder_decoder",
}
