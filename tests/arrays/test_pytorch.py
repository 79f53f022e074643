"""Tensors, loaders and weights from PyTorch, and back."""

from collections import OrderedDict

import numpy as np
import pytest

import cudnngraph as cg
from tests.networks import DIMS, autoencoder, ready
from tests.numerics import assert_close, assert_same_bits, noise

pytestmark = pytest.mark.peer

IMAGES = noise(3, 2, 6, 6)


def ours(b):
    x = h = b.input(b.layout.from_nchw(IMAGES.shape))
    for layer in (
        b.conv(4, 3, stride=2, padding=1, name="down"),
        b.batch_norm(name="norm"),
        b.activation("prelu", name="prelu"),
        b.conv(6, (3, 1), groups=2, bias=False, name="grouped"),
        b.deconv(4, (2, 3), stride=2, groups=2, name="up"),
        b.dense(5, name="dense"),
    ):
        h = layer(h)
    return cg.Network(x, h, loss="mse")


def theirs(nn):
    return nn.Sequential(
        OrderedDict(
            down=nn.Conv2d(2, 4, 3, stride=2, padding=1),
            norm=nn.BatchNorm2d(4),
            prelu=nn.PReLU(4),
            grouped=nn.Conv2d(4, 6, (3, 1), groups=2, bias=False),
            up=nn.ConvTranspose2d(6, 4, (2, 3), stride=2, groups=2),
            flatten=nn.Flatten(),
            dense=nn.Linear(4 * 2 * 7, 5),
        )
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_weights_go_both_ways(torch, device, layout):
    torch.manual_seed(0)
    net, module = ready(ours(cg.Builder(device, seed=0, math="strict", layout=layout)), cg.SGD(0.01)), theirs(torch.nn)
    images = IMAGES.transpose(net.builder.layout.axes(4))
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    module(torch.from_numpy(IMAGES))  # moves the running statistics
    module.eval()

    net.load_state_dict(module.state_dict(keep_vars=True))
    before = net.predict(images)
    assert_close(before, module(torch.from_numpy(IMAGES)).detach())

    net.train_step(images, noise(3, 5))
    module.load_state_dict({name: torch.from_numpy(array) for name, array in net.state_dict().items()})
    assert_close(net.predict(images), module(torch.from_numpy(IMAGES)).detach())
    assert not np.allclose(net.predict(images), before, atol=0.01)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_weights_of_another_type(torch, dtype):
    net, module = ours(cg.Builder("reference")), theirs(torch.nn).to(getattr(torch, dtype))
    net.load_state_dict(module.state_dict(keep_vars=True))
    wanted = {name: array.float().numpy() for name, array in module.state_dict().items() if array.ndim}
    assert_same_bits(net.state_dict(), wanted)


def test_any_real_tensor_means_its_values(torch, b):
    grid = torch.arange(-12.0, 12).reshape(2, 3, 4)
    for tensor in (
        grid.clone().requires_grad_() * 2,
        grid.bfloat16().permute(2, 0, 1)[1:, :, ::2],
        grid.bfloat16()[1, 2, 3],
        (grid * 1j).conj().imag,
        grid[0, 0].expand(3, 4),
        grid > 0,
    ):
        assert b.tensor(tensor).numpy().tolist() == tensor.tolist()


def test_other_tensors_are_refused(torch):
    ones = torch.ones(2, 2)
    for tensor in (ones * 1j, ones[:0].bfloat16(), ones.to_sparse(), ones.to("meta"), ones.to(torch.float8_e5m2)):
        with pytest.raises(cg.Error):
            cg.Builder("reference").tensor(tensor)


def test_a_shared_output_outlives_its_network(torch):
    net = ready(autoencoder(cg.Builder("cpu", dtype="float64")))
    net.x.copy_from(noise(*DIMS))
    shared = torch.from_dlpack(net.y)
    net.inference()
    wanted = net.y.numpy()
    del net
    assert wanted.any() and np.array_equal(shared.numpy(), wanted)


@pytest.mark.parametrize("workers", [0, 1])
def test_fit_and_evaluate_take_a_data_loader(torch, workers):
    x, target = noise(10, *DIMS[1:]), noise(10, *DIMS[1:], seed=1)
    pairs = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(target))
    loader = torch.utils.data.DataLoader(pairs, batch_size=4, num_workers=workers)
    loaded, sliced = (ready(autoencoder(cg.Builder(cg.Handle("cpu", threads=1), seed=0))) for _ in range(2))

    history = loaded.fit(loader, epochs=2, validation=loader, metrics=["psnr"])
    assert history == sliced.fit(x, target, epochs=2, shuffle=False, validation=(x, target), metrics=["psnr"])
    assert_same_bits(loaded.state_dict(), sliced.state_dict())
    assert loaded.evaluate(loader)["loss"] == pytest.approx(np.mean((loaded.predict(x) - target) ** 2), rel=1e-5)
