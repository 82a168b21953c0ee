"""Every public class and function says what its parameters mean, and has an example that runs."""

import doctest
import inspect
import re
from importlib import import_module

import pytest
from matplotlib import pyplot

MODULES = [
    "",
    ".fewshot",
    ".tuning",
    ".tables",
    ".plots",
    ".bias",
    ".plots.bias",
    ".plots.bias_models",
]


def public_items():
    """Each public class and function once, by the name under which it is first met."""
    found = {}
    for module in (import_module(f"widemargin{name}") for name in MODULES):
        for name in module.__all__:
            if callable(item := getattr(module, name)):
                found.setdefault(item, f"{module.__name__}.{name}")
    return {name: item for item, name in found.items()}


PUBLIC = public_items()


def described(item, seen=()):
    """The names that a docstring lists, or that it leaves to another which it cites."""
    prose, *sections = re.split(r"\n\n(?=\w+\n-+\n)", inspect.cleandoc(item.__doc__))
    lists = [part for part in sections if part.startswith(("Parameters", "Attributes"))]
    names = set(re.findall(r"\w+", " ".join(re.findall(r"^[\w*][\w*, ]*", "\n".join(lists), re.M))))
    for name, other in PUBLIC.items():
        if other not in seen and f"`{name.rpartition('.')[2]}`" in prose:
            names |= described(other, (*seen, item))
    return names


@pytest.mark.parametrize("name", PUBLIC)
def test_the_parameters_are_described(name):
    item = PUBLIC[name]
    if inspect.isclass(item) and not inspect.isfunction(item.__init__):
        wanted = getattr(item, "_fields", ())
    else:
        wanted = inspect.signature(item).parameters
    assert not {each for each in wanted if not each.startswith("_")} - described(item)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs_by_itself(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    pyplot.close("all")
    assert tried
    assert not failed
