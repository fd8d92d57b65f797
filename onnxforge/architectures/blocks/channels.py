"""How convolutional nets round a scaled number of channels."""


def rounded_channels(
    channels: float, step: int = 8, least: int = 8, least_share: float = 0.9
) -> int:
    """The nearest multiple of `step`, or the next if that is below a share of `channels`."""
    nearest = max(int(channels + step / 2) // step * step, least)
    return nearest + step if nearest < least_share * channels else nearest
