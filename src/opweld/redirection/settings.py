"""The settings that a redirected Python process inherits from its parent."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

_VARIABLE = "OPWELD_REDIRECT"
_STARTUP = str(Path(__file__).with_name("startup"))


@dataclass(frozen=True)
class Settings:
    skip: tuple[str, ...] = ()
    """Extensions of a setup.py that are not to be built."""

    @staticmethod
    def inherited() -> Settings:
        given = json.loads(os.environ.get(_VARIABLE) or "{}")
        return Settings(tuple(given.get("skip", ())))

    def variables(self) -> dict[str, str]:
        """The environment variables that redirect a child Python process."""
        others = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each and each != _STARTUP]
        return {_VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join([_STARTUP, *others])}
