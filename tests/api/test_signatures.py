import inspect

import pytest

import woodduck


@pytest.mark.parametrize("name", [name for name in woodduck.__all__ if not name.startswith(("Woodduck", "plots"))])
def test_editors_can_read_every_public_signature(name):
    """An annotation whose import is only for the type checker would raise here."""
    public = getattr(woodduck, name)
    methods = [method for key, method in inspect.getmembers(public, inspect.isroutine) if not key.startswith("_")]
    assert all(isinstance(inspect.signature(item), inspect.Signature) for item in [public, *methods])
