from pathlib import Path as _Path

import opweld as _ow

_registry = _ow.load_registry(_Path(__file__).parent / "ops.yaml")
__all__ = list(_registry)
globals().update({name: _registry[name] for name in __all__})
