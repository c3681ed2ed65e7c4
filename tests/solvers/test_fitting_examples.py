"""The example of fits runs at a small size, gets its answers and draws them."""

import re


def test_the_voxels_are_fitted_and_their_deviations_are_honest(example, uncompiled):
    text = example("voxel_fits", "--size", "24")
    assert "100.0% converged" in text
    assert 88 <= int(re.search(r"(\d+)% have", text)[1]) <= 98
