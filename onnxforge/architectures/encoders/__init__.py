"""Text encoders: BERT and its relatives."""

# The module of each architecture that is not in one of its own name.
DEFINED_IN = {
    "albert": "bert",
    "camembert": "roberta",
    "data2vec_text": "roberta",
    "deberta_v2": "deberta",
    "distilbert": "bert",
    "electra": "bert",
    "flaubert": "xlm",
    "ibert": "roberta",
    "layoutlm": "bert",
    "mpnet": "roberta",
    "xlm_qa": "xlm",
    "xlm_roberta": "roberta",
}
