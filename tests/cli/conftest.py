from typing import NamedTuple

import pytest

import cudnngraph as cg
from cudnngraph.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Runs a command line in this process, where a GPU can be simulated and a fault planted."""

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def saved(tmp_path):
    """Gives a small network, once it is saved as model.safetensors in `tmp_path`."""

    def save(device="reference", tuned=True, **flags):
        b = cg.Builder(device, seed=0, **flags)
        x = b.input((4, 8, 12, 12), grad=True)
        h = b.dropout(0.1)(b.batch_norm()(cg.CompressionModule(b, [8, 8], name="down")(x)))
        net = cg.Network(x, b.deconv(8, 3, stride=2, padding=1, name="up")(h, like=x), loss="mse")
        if tuned:
            net.init_hidden_layers(cg.RMSProp(1e-3))
            net.init_workspace(search="heuristic")
        net.save(tmp_path / "model.safetensors")
        return net

    return save
