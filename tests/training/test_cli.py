import json
import subprocess
import sys

import pytest

from hypstructure.cli import main
from hypstructure.runs import Run


@pytest.fixture
def command(feature_config):
    config = feature_config()
    return ["train", "--data", config.data, "--tree", config.tree, "--out", config.out]


def test_data_tree_and_out_are_enough(command, tmp_path, capsys):
    assert main(command) == 0
    last = json.loads((tmp_path / "run" / "log.jsonl").read_text().splitlines()[-1])
    assert last["test_accuracy"] > 0.9
    assert last["loss"] == pytest.approx(last["task"] + 1 - last["cpcc"] + 0.01 * last["center"], abs=1e-5)
    assert 0 <= last["clipped_share"] <= 1
    assert last["single_row_classes"] == 0
    assert len(last["radius_by_depth"]) == 3
    assert f"cpcc {last['cpcc']:.3f}" in capsys.readouterr().out

    assert main(command) == 0
    assert "epoch" not in capsys.readouterr().out


def test_options_reach_the_loss(command, tmp_path, capsys):
    assert main([*command, "--epochs=1", "--quiet", "--c=0.1", "--no-leaf-only", "--sum-momentum=0.5"]) == 0
    assert Run.open(tmp_path / "run").config.loss_options == {"c": 0.1, "leaf_only": False, "momentum": 0.5}
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--data nowhere", "'nowhere' is neither"),
        ("--tree cifar10", "not in the tree"),
        ("--epochs 0", "--epochs must be at least 1"),
        ("--lr nan", "--lr must be finite"),
        ("--batch-size 161", "160 training rows"),
        ("--model resnet18", "holds features"),
        ("--metric cosine", "cosine"),
        ("--backend cuda --device cpu", "cannot run"),
        ("--recipe cifar1000", "cifar10, cifar100, imagenet100"),
    ],
)
def test_errors_are_one_line(command, capsys, words, message):
    assert main(command + words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"epoch": 2}', "did you mean 'epochs'"),
        ('{"ce": {"epochs": "2"}}', "--epochs takes int"),
        ('{"version": 2}', "version 2"),
        ("[]", "JSON object"),
        ("{", "line 1"),
    ],
)
def test_bad_recipes_are_explained(command, tmp_path, capsys, text, message):
    (tmp_path / "recipe.json").write_text(text)
    assert main([*command, "--recipe", str(tmp_path / "recipe.json")]) == 1
    assert message in capsys.readouterr().err


def test_help_loads_nothing_from_the_train_extra():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['timm', 'torchvision', 'PIL', 'sklearn']));"
        "from hypstructure.cli import main; main(['--help'])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("demo", "train", "evaluate", "tree"))
