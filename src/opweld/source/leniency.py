"""Inserts the `template` and `typename` keywords that nvcc does not require, where the host compiler asks for one."""

from __future__ import annotations

import re

_ERROR = r"^(.+?):(\d+):\d+: error: (.*)"
_NO_TEMPLATE = r"expected primary-expression|<unresolved overloaded function type>|'template' keyword|non-template"
_NO_TYPENAME = r"'typename' (?:before|prior to)"
_DECLARED = r"\btemplate\s*<[^;{}()]*>[^;{}()=]*?\b(\w+)\s*[({=:]"
_DEPENDENT_TYPE = r"(?<![\w:])(?<!typename )(\w+(?:<[^;()]*?>)?(?:::\w+)*::{})\b"


def mended(text: str, log: str) -> str:
    """Preprocessed `text`, changed on the lines that `log` complains of."""
    wanted: dict[tuple[str, int], str] = {}
    for file, line, message in re.findall(_ERROR, log, re.MULTILINE):
        if re.search(f"{_NO_TEMPLATE}|{_NO_TYPENAME}", message):
            wanted.setdefault((file, int(line)), message)
    if not wanted:
        return text
    templates = "|".join(set(re.findall(_DECLARED, text)))
    lines, file, number = text.split("\n"), "", 0
    for i, line in enumerate(lines):
        number += 1
        if marker := re.match(r'# (\d+) "(.*)"', line):
            file, number = marker[2], int(marker[1]) - 1
        elif (message := wanted.get((file, number))) and re.search(_NO_TYPENAME, message):
            last = re.search(r"::\s*(\w+)'", message)
            lines[i] = re.sub(_DEPENDENT_TYPE.format(last[1]), r"typename \1", line) if last else line
        elif message:
            lines[i] = re.sub(rf"(\.|->|::)\s*(?=(?:{templates})\s*<)", r"\1template ", line)
    return "\n".join(lines)
