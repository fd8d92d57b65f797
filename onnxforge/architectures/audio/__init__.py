"""Models of sound."""

# The module of each architecture that is not in one of its own name.
DEFINED_IN = {
    "audio_spectrogram_transformer": "spectrogram_transformer",
    "data2vec_audio": "wav2vec2",
    "hubert": "wav2vec2",
    "sew_d": "sew",
    "unispeech": "wav2vec2",
    "unispeech_sat": "wav2vec2",
}
