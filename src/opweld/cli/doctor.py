"""`opweld doctor`: prints what was found, and how to fix what is missing."""

from __future__ import annotations

import platform
import textwrap

import torch

import opweld as ow
from opweld import diagnose


def run() -> bool:
    """True if ops can run on every device that torch sees."""
    print(f"opweld {ow.__version__}, Python {platform.python_version()}, torch {torch.__version__}")
    findings = diagnose.findings()
    for finding in findings:
        mark = "ok" if finding.found else "PROBLEM" if finding.needed else "absent"
        head = f"{mark:8} {finding.name:14} "
        print(
            textwrap.fill(
                finding.text,
                110,
                initial_indent=head,
                subsequent_indent=" " * len(head),
                break_long_words=False,
                break_on_hyphens=False,
            )
        )
    return all(finding.found or not finding.needed for finding in findings)
