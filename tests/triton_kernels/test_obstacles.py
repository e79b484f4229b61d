"""Where Triton cannot run, the back end says why."""

import importlib

import pytest
import torch

triton = pytest.importorskip("triton")
probe = importlib.import_module("hypstructure_ext.backends.triton.probe")
CPU = torch.device("cpu")


@pytest.mark.parametrize("version", ["3.1.0", "3.5.1+git0a1b2c3d"])
def test_an_old_triton(monkeypatch, version):
    monkeypatch.setattr(triton, "__version__", version)
    assert probe.obstacle(CPU) == f"it needs Triton 3.6 or later, and {version} is installed"


def test_a_cpu_without_the_interpreter(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.10.0")
    monkeypatch.setattr(probe, "INTERPRETED", False)
    assert "TRITON_INTERPRET=1" in probe.obstacle(CPU)


def test_a_failing_launch(monkeypatch):
    def launch(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(probe, "INTERPRETED", True)
    monkeypatch.setattr(probe, "launch", launch)
    assert probe.obstacle(CPU) == "a trial kernel failed with RuntimeError: Failed to find C compiler"
