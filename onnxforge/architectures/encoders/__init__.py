"""Text encoders: BERT and its relatives."""
