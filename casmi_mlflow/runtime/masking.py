"""What must not reach a terminal, a page or a run as it is: passwords, and control characters."""

import re
from collections.abc import Mapping
from typing import Any, TextIO

MASK = "***"
_SECRET_NAME = r"password|passwd|pwd|secret|token|api_?key"
_IN_ADDRESS = re.compile(r"(://[^:/@\s]*):[^\s]*@")
_IN_QUERY = re.compile(
    rf"""((?:[?&;]|%3B)\w*(?:{_SECRET_NAME})(?:=|%3D)|\bpassword=)[^&;\s'"]+""", re.IGNORECASE
)
_SECRET_KEY = re.compile(rf"(.*[._])?({_SECRET_NAME})", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def masked(text: str) -> str:
    """
    >>> masked("postgresql://ann:s3cr@t@db/studies?sslmode=require&password=other")
    'postgresql://ann:***@db/studies?sslmode=require&password=***'
    """
    return _IN_QUERY.sub(rf"\1{MASK}", _IN_ADDRESS.sub(rf"\1:{MASK}@", text))


def masked_tree(value: Any, key: str = "") -> Any:
    """A copy of a config or a result, with every text masked, and all of one whose key names a secret.

    >>> masked_tree({"scorer": {"api_key": "abc", "max_tokens": 5}})
    {'scorer': {'api_key': '***', 'max_tokens': 5}}
    """
    if isinstance(value, Mapping):
        return {name: masked_tree(inner, str(name)) for name, inner in value.items()}
    if isinstance(value, list):
        return [masked_tree(item, key) for item in value]
    if isinstance(value, str):
        return MASK if value and _SECRET_KEY.fullmatch(key) else masked(value)
    return value


def masked_override(override: str) -> str:
    key, equals, value = override.partition("=")
    return f"{key}{equals}{masked_tree(value, key.lstrip('+'))}"


def without_password(address: str) -> str:
    """An address that a browser can still open.

    >>> without_password("http://ann:secret@host:5000")
    'http://ann@host:5000'
    """
    return masked(_IN_ADDRESS.sub(r"\1@", address))


def printable(text: str) -> str:
    r"""Masked, and with the characters that would steer a terminal spelt out.

    >>> print(printable("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", masked(text))


class MaskedStream:
    """A text stream that masks all that is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(masked(text) if isinstance(text, str) else text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
