"""`check`: everything that an op should pass, in one call."""

from opweld.testing._stages import check

__all__ = ["check"]
