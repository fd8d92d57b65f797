"""Which built-in recipes came after the first release, so that its folders do not drift."""

_ADDED_FAMILIES = ("patterns/", "timm/")
_ADDED = {
    "arch": """
        deepseek_v3 default-timm-config detr dinov2 donut dpt gemma2 gemma3_text gpt_oss groupvit
        latent-consistency layoutlmv3 levit lfm2 longt5 mamba mixtral mobilevit modernbert
        perceiver_text perceiver_vision phi3 pix2struct qwen3 qwen3_moe sew_d siglip
        stable-diffusion stable-diffusion-xl swin table-transformer wav2vec2-conformer wavlm
    """,
    "invalid": "dtype-too-new malformed-type spelt-out-domain",
}
_ADDED_NAMES = frozenset(
    f"{family}/{name}" for family, names in _ADDED.items() for name in names.split()
)


def is_addition(name: str) -> bool:
    """Tell whether release 0.1.0 lacked the built-in recipe `name`."""
    return name in _ADDED_NAMES or name.startswith(_ADDED_FAMILIES)
