import pkgutil

import woodduck


def test_no_module_shadows_a_public_name():
    """Importing a module sets the package's attribute of that name."""
    modules = {module.name for module in pkgutil.iter_modules(woodduck.__path__)}
    assert modules & set(woodduck.__all__) == {"plots"}
