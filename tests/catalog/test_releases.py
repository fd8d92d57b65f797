"""A folder of 0.1.0 does not drift because a glob now matches more of the catalog."""

from onnxforge import catalog
from onnxforge.catalog.releases import is_addition

OLD, NEW, OTHER_NEW = "invalid/unsorted-nodes", "invalid/spelt-out-domain", "invalid/malformed-type"
GLOBS = [f"{name}*" for name in (OLD, NEW, OTHER_NEW)]


def test_every_recipe_is_of_the_first_release_or_marked_as_an_addition():
    def released(family):
        return sum(not is_addition(recipe.name) for recipe in catalog.find(family))

    counts = {"basic": 18, "weights": 15, "invalid": 54, "arch": 69}
    assert {family: released(family) for family in counts} == counts
    # An older onnx has fewer dtypes.
    assert released("dtypes") <= 82


def test_an_addition_that_a_glob_matches_is_a_note(forge, tmp_path):
    forge("build", OLD, "-o", tmp_path)
    checked = forge("build", *GLOBS, "-o", tmp_path, "--check", "--prune")
    assert (checked.status, f"{NEW}: it is newer" in checked.stderr) == (0, True)


def test_it_is_drift_by_name_in_an_empty_folder_or_beside_another_addition(forge, tmp_path):
    assert forge("build", f"{NEW}*", "-o", tmp_path, "--check").status == 1
    forge("build", OLD, "-o", tmp_path)
    assert forge("build", OLD, NEW, "-o", tmp_path, "--check").status == 1
    forge("build", OTHER_NEW, "-o", tmp_path)
    assert forge("build", *GLOBS, "-o", tmp_path, "--check").status == 1
