from onnxforge.validation import RULES


def test_every_rule_is_listed_and_explained(forge):
    listed = [line.split()[0] for line in forge("explain").stdout.splitlines()[1:]]
    assert listed == [rule["name"] for rule in forge("explain", "--json").json["rules"]]
    assert {"empty-graph-name", "shape-mismatch", "unsorted-nodes"} < set(listed) == set(RULES)
    text = " ".join(forge("explain", "unsorted-nodes").stdout.split())
    assert RULES["unsorted-nodes"].why in text and RULES["unsorted-nodes"].fix in text


def test_an_unknown_rule_suggests_the_nearest(forge):
    outcome = forge("explain", "unsorted-node")
    assert outcome.status == 2
    assert "Did you mean 'unsorted-nodes'" in outcome.stderr
