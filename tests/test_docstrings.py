"""Every public name has help at the prompt, with an example that runs as written."""

import doctest
import inspect
import re

import pytest

import foldfit


def public_methods(owner):
    """Those that foldfit itself defines."""
    for name, method in inspect.getmembers(owner, inspect.isfunction):
        if not name.startswith("_") and method.__module__.startswith("foldfit."):
            yield method


@pytest.mark.parametrize("name", foldfit.__all__)
def test_a_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(foldfit, name)
    assert ">>>" in (public.__doc__ or "")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for examples in doctest.DocTestFinder().find(public, globs={}):
        assert not runner.run(examples).failed


@pytest.mark.parametrize("name", foldfit.__all__)
def test_a_public_names_parameters_and_methods_are_described(name):
    public = getattr(foldfit, name)
    if not (inspect.isclass(public) and issubclass(public, Exception | foldfit.Model)):
        words = re.findall(r"\w+", public.__doc__)
        assert not [own for own in inspect.signature(public).parameters if own not in words]
    assert not [own.__name__ for own in public_methods(public) if not inspect.getdoc(own)]
