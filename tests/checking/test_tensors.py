"""PyTorch's tensors and layers as candidates: with a stand-in, and with torch if it is there."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import X8, Y8

import um2l_cvx as um

LMNN = um.LMNNProblem.from_labels(X8, Y8)
L = np.array([[1.0, 0.25], [0, 0.5]])  # it and L'L are exact in bfloat16


class Tensor:
    """Like a tensor in bfloat16 with a gradient, it becomes an array only in steps."""

    dtype = "bfloat16"

    def __init__(self, values, steps=()):
        self.values, self.steps = values, steps

    def detach(self):
        return Tensor(self.values, (*self.steps, "detach"))

    def cpu(self):
        return self

    def double(self):
        return Tensor(self.values, (*self.steps, "double"))

    def data_ptr(self):
        return self.values.ctypes.data

    def numpy(self):
        if not {"detach", "double"} <= set(self.steps):
            raise RuntimeError("not yet")
        return self.values

    def __array__(self, dtype=None, copy=None):
        return self.numpy()


@pytest.fixture(params=["stand-in", "torch"])
def kit(request):
    """How to make a tensor, and a linear layer."""
    if request.param == "stand-in":
        return lambda A: Tensor(A.copy()), lambda A: SimpleNamespace(weight=Tensor(A))
    torch = pytest.importorskip("torch")

    def layer(A):
        made = torch.nn.Linear(*A.shape[::-1])
        made.weight.data = torch.tensor(A, dtype=torch.float32)
        return made

    return lambda A: torch.tensor(A, dtype=torch.bfloat16, requires_grad=True), layer


def test_tensors_and_layers_are_read(kit):
    tensor, layer = kit
    wanted = LMNN.objective(L.T @ L)
    assert LMNN.objective(tensor(L.T @ L)) == wanted
    for given in {"x": tensor(L.T @ L)}, {"components": tensor(L)}, {"x": layer(L)}:
        assert um.verify(LMNN, **given).objective == wanted
    assert um.track(LMNN, [tensor(L.T @ L), layer(L)]).objective.tolist() == [wanted] * 2
    assert um.track(LMNN, components=[tensor(L), layer(L)]).objective.tolist() == [wanted] * 2
    assert np.isnan(um.track(LMNN, [tensor(L * np.nan), layer(L * np.nan)]).objective).all()
    assert np.array_equal(um.LMNNProblem.from_labels(tensor(X8.round()), Y8).X, X8.round())


def test_one_for_each_metric(kit):
    tensor, layer = kit
    problem = um.UM2LProblem(X8, um.make_triplets(X8, Y8), n_metrics=2, kappa="acs")
    stack = [L.T @ L, L[:1].T @ L[:1]]
    for x in [layer(L), layer(L[:1])], list(map(tensor, stack)):
        assert um.verify(problem, x).objective == problem.objective(stack)


def test_aliases_are_not_silently_flat(kit):
    weight, layer, array = kit[0](L), kit[1](L), L.copy()
    for aliases in [weight.detach() for _ in range(3)], [layer] * 3, [array[:] for _ in range(3)]:
        with pytest.warns(um.DataWarning, match="2 of the 3 iterates share their memory"):
            um.track(LMNN, components=aliases)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_narrow_floats_do_not_overflow(dtype):
    assert um.track(LMNN, components=[L.astype(dtype)]).objective[0] == LMNN.objective(L.T @ L)
