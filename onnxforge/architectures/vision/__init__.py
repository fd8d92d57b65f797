"""Models of images: transformers and convolutional networks."""
