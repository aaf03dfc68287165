"""setuptools has removed this module, and many older projects import it. pip has a copy."""

import importlib
import sys

try:
    sys.modules[__name__] = importlib.import_module("pip._vendor.pkg_resources")
except ImportError:
    raise ModuleNotFoundError(
        "pkg_resources is missing: `pip install 'setuptools<81'` brings it", name=__name__
    ) from None
