"""The mathematics that architectures share. A block takes a `Net` and values, and adds nodes."""
