from tests.model.fuzzing import check_binary, check_text


def test_the_wire_scan_accepts_just_what_protobuf_accepts():
    assert 100 < sum(map(check_binary, range(300))) < 290


def test_text_models_are_read_or_refused_cleanly(tmp_path):
    assert 30 < sum(check_text(seed, tmp_path) for seed in range(600)) < 500
