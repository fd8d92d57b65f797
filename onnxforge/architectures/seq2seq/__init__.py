"""Encoder-decoders of text."""

# The module of each architecture that is not in one of its own name.
DEFINED_IN = {
    "blenderbot": "bart",
    "blenderbot_small": "bart",
    "m2m_100": "bart",
    "marian": "bart",
    "mbart": "bart",
    "mt5": "t5",
    "pegasus": "bart",
}
