import re

import pytest

import uer
from tests.support import train


def test_the_plan_gives_each_datasets_share_and_passes(capsys):
    large = uer.preprocess(["a b c"] * 400, target="mlm", dataset_path="large.pt")
    small = uer.preprocess(["c b"] * 2, tokenizer_from="large.pt", dataset_path="small.pt")
    train([large.name, small.name], dataset_weights=[3, 1], total_steps=5, quiet=False)
    found = re.findall(
        r"mixture +(\S+): (\S+)% of the examples, (\S+) passes", capsys.readouterr().out
    )
    assert [(name, share) for name, share, _ in found] == [("large.pt", "75"), ("small.pt", "25")]
    # Five updates of eight examples.
    assert [float(passes) for *_, passes in found] == pytest.approx([30 / 400, 10 / 2], abs=0.006)
