"""Validation of the parameters that every job accepts."""

import inspect
import math

import pytest

import foveal
from foveal.errors import InvalidInputError


def list_public_functions():
    functions = {name: getattr(foveal, name) for name in foveal.__all__}
    for prefix, namespace in (("Index", foveal.Index), ("evaluate", foveal.evaluate)):
        for name, member in vars(namespace).items():
            if getattr(member, "__module__", "").startswith("foveal.api") and name[0] != "_":
                functions[f"{prefix}.{name}"] = member
    return [pytest.param(f, id=name) for name, f in functions.items() if inspect.isfunction(f)]


@pytest.mark.parametrize("function", list_public_functions())
def test_public_function_rejects_a_misspelled_keyword(function):
    with pytest.raises(TypeError, match="unexpected keyword argument 'wieghts'"):
        function(wieghts={})


def test_misspelled_keyword_raises_with_a_client(index):
    with foveal.computing() as execution, pytest.raises(TypeError, match="'weight'"):
        index.neighbors(weight={"cm": 3}, client=execution)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "`workers=` must be at least 1"),
        ({"wait": -1}, "`wait=` must be at least 0"),
        ({"wait": math.nan}, "`wait=` must be at least 0, got nan"),
        ({"workers": 1, "scheduler": "tcp://unused.invalid:8786"}, "give only one of"),
    ],
)
def test_computing_rejects_invalid_options(options, message):
    with pytest.raises(InvalidInputError, match=message), foveal.computing(**options):
        pass


def test_computing_accepts_an_infinite_wait(client, index):
    assert not index.verify(scheduler=client.scheduler.address, wait=math.inf).damaged
