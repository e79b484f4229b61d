"""The loss of the global batch, on real processes."""

import torch.multiprocessing

from loops import ranks


def test_three_ranks_with_uneven_batches(tmp_path):
    torch.multiprocessing.spawn(ranks.main, (tmp_path / "store",), len(ranks.SHARES))
