"""The convolutional nets of timm, with timm's names for nets, arguments and weights.

`definition` describes a net, `layers` has what the nets share, and each further module lists the
`NETS` of one family. `default_timm_config` finds a net and makes an architecture of it.
"""
