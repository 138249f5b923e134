"""What must not reach a terminal, a page or a run as it is: secrets, and control characters.

A secret is known by where it stands, as after ``--password``, or by its value, if a secret-named environment
variable or the command's config holds it.
"""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TextIO

MASK = "***"
#: How a stored config names the environment variable that a secret came from.
REFERENCE = re.compile(r"\$\{oc\.env:(\w+)(?:,[^}]*)?\}")

_TOKEN = r"(?<!bos_)(?<!eos_)(?<!pad_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)token"  # not a language model's
_KEY = r"(?:api|access|account|secret|private|licen[cs]e)[_-]?key"
_NAME = rf"(?:password|passwd|passphrase|(?<![a-z])pwd|secret|authorization|{_TOKEN}|{_KEY})"
_SECRET_KEY = re.compile(rf"{_NAME}$", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(rf"(?!PWD$).*(?:{_NAME}|_key|_pass)$", re.IGNORECASE)
_FLAG = rf"(?<![\w-])--?[\w.-]*{_NAME}"
_SECRET_FLAG = re.compile(_FLAG, re.IGNORECASE)
_NO_SECRET = re.compile(r"\*\*\*|\$?\{[^}]*\}")  # what is masked already, and a placeholder
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _value(ends: str = "") -> str:
    """Return the pattern of a secret that is in quotes, or else runs up to a space or one of ``ends``."""
    quoted = r"""(?<=")[^"\n]+(?=")|(?<=')[^'\n]+(?=')"""
    return rf"""['"]?(?P<secret>{quoted}|\$\{{[^}}]*\}}|[^\s'"{re.escape(ends)}]+)"""


def _places(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns]


_IN_TEXT = _places(
    r"https?://(?P<secret>\$\{[^}]*\}|[^:/@\s]+)(?::|:x-oauth-basic)?@(?![^\s/]*@)",
    r"://(?:\$\{[^}]*\}|[^:/@\s{]*):(?P<secret>\S+)@",
    rf"""{_FLAG}(?:=|[ \t]+(?!--)){_value()}""",
    rf"""{_FLAG},(?![ \t]*-)[ \t]*{_value(",]")}""",
    rf"""{_NAME}(?:=(?!=|VALUE\b)|%3D){_value("&;")}""",
    rf"""(?:authorization|-{_NAME}): *+(?:(?:bearer|basic|token) +)?+{_value()}""",
)
#: In code only quoted text can be a secret: ``token=self.token`` is none.
_IN_CODE = _places(
    rf"""{_NAME}['"\]]*(?:: *str)? *[:=] *['"](?P<secret>[^'"\s]+)['"]""",
    rf"""{_FLAG}['"],\s*['"](?!-)(?P<secret>[^'"\s]+)['"]""",
)
_IN_SETTINGS = _places(rf"""{_NAME}['"]? *[:=] *{_value(",")}""")
_QUOTED = re.compile(r""""[^"\n]*"|'[^'\n]*'""")

#: The secrets in the configs that this process has read, and the variables that they took them from.
_remembered_values: set[str] = set()
_remembered_variables: set[str] = set()


def masked(text: str) -> str:
    """Return the text with a mask in place of each secret.

    >>> masked("postgresql://ann:s3cr@t@db/studies?sslmode=require&password=other")
    'postgresql://ann:***@db/studies?sslmode=require&password=***'
    >>> masked("rank --password abc --api-key=def --max-tokens 5 https://ghi@host")
    'rank --password *** --api-key=*** --max-tokens 5 https://***@host'
    """
    return _masked_text(text, dict.fromkeys(_known_secrets(), MASK))


def masked_tree(value: Any, key: str = "") -> Any:
    """Return a masked copy of a config or a result. A secret from the environment becomes its `REFERENCE`.

    >>> masked_tree({"scorer": {"api_key": "abc", "max_tokens": 5, "answer": ["rank", "--token", "def"]}})
    {'scorer': {'api_key': '***', 'max_tokens': 5, 'answer': ['rank', '--token', '***']}}
    """
    return _masked_tree(value, key, _known_secrets())


def masked_override(override: str) -> str:
    key, equals, value = override.partition("=")
    if value.startswith("{"):
        value = _hidden_at(_IN_SETTINGS, value, {})
    return f"{key}{equals}{masked_tree(value, key)}"


def masked_file(content: bytes, is_python: bool) -> bytes:
    """Return source or a patch, with every other byte as it was, so that it still runs or applies."""
    text = content.decode("latin-1")
    if is_python:
        found = [*_found_at(_IN_CODE, text), *_found_at(_IN_TEXT, "\n".join(_QUOTED.findall(text)))]
    else:
        found = [*_found_at([*_IN_TEXT, *_IN_CODE, *_IN_SETTINGS], text)]
    secrets = [*found, *(secret.encode(errors="replace").decode("latin-1") for secret in _known_secrets())]
    return _hidden_by_value(text, dict.fromkeys(secrets, MASK)).encode("latin-1")


def remember_secrets(value: Any, key: str = "") -> None:
    """Learn the secrets of a config, so that they are masked wherever they turn up, as in a program's log."""
    if isinstance(value, Mapping | list):
        for name, inner in _named_items(value, key):
            remember_secrets(inner, name)
    elif isinstance(value, str):
        found = [value] if _SECRET_KEY.search(key) else list(_found_at(_IN_TEXT, value, placeholders=True))
        _remembered_variables.update(name for secret in found for name in REFERENCE.findall(secret))
        _remembered_values.update(secret for secret in found if not _NO_SECRET.search(secret))


def without_password(address: str) -> str:
    """Return an address that a browser can still open.

    >>> without_password("http://ann:secret@host:5000"), without_password("postgresql://ann:secret@db")
    ('http://host:5000', 'postgresql://ann@db')
    """
    address = re.sub(r"(://[^:/@\s]*):\S*@", r"\1@", address)
    return _hidden_at(_IN_TEXT, re.sub(r"^(https?://)[^/@]*@", r"\1", address), {})


def printable(text: str) -> str:
    r"""Return the text masked, and with the characters that would steer a terminal spelt out.

    >>> print(printable("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", masked(text))


class MaskedStream:
    """This is a text stream that masks all that is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(masked(text) if isinstance(text, str) else text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _known_secrets() -> dict[str, str]:
    """Return each value that is known to be a secret, with what a config shows in its place."""
    names = [name for name in sorted(os.environ) if _is_secret_variable(name)]
    names += [name for name in sorted(_remembered_variables) if name in os.environ]  # these prevail
    references = {os.environ[name]: f"${{oc.env:{name}}}" for name in names if os.environ[name]}
    return dict.fromkeys(_remembered_values, MASK) | references


@lru_cache(maxsize=1024)
def _is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.match(name))


def _masked_tree(value: Any, key: str, known: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping | list):
        items = [_masked_tree(inner, name, known) for name, inner in _named_items(value, key)]
        return items if isinstance(value, list) else dict(zip(value, items, strict=True))
    # A short number is a setting, as in max_token=512.
    could_be_secret = isinstance(value, str) or (isinstance(value, int) and len(str(value)) >= 6)
    if value and could_be_secret and _SECRET_KEY.search(key):
        return value if _NO_SECRET.fullmatch(str(value)) else known.get(str(value), MASK)
    return _masked_text(value, known) if isinstance(value, str) else value


def _named_items(section: Mapping[Any, Any] | list[Any], key: str) -> Iterator[tuple[str, Any]]:
    """Yield each value with its name. In a list, a flag names the word after it."""
    if isinstance(section, Mapping):
        yield from ((str(name), inner) for name, inner in section.items())
        return
    for before, item in zip([None, *section], section, strict=False):
        follows_flag = isinstance(before, str) and _SECRET_FLAG.fullmatch(before)
        yield (str(before) if follows_flag and not str(item).startswith("--") else key), item


def _masked_text(text: str, known: Mapping[str, str]) -> str:
    return _hidden_at(_IN_TEXT, _hidden_by_value(text, known), known)


def _hidden_by_value(text: str, known: Mapping[str, str]) -> str:
    for secret in sorted(known, key=len, reverse=True):
        # A shorter one, such as the password "mlflow", cannot be told from the words around it.
        if secret in text and len(secret) >= (8 if secret.isalpha() else 6):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", known[secret], text)
    return text


def _hidden_at(places: list[re.Pattern[str]], text: str, known: Mapping[str, str]) -> str:
    for place in places:
        for found in reversed(list(place.finditer(text))):
            if not _NO_SECRET.fullmatch(secret := found["secret"]):
                text = text[: found.start("secret")] + known.get(secret, MASK) + text[found.end("secret") :]
    return text


def _found_at(places: list[re.Pattern[str]], text: str, placeholders: bool = False) -> Iterator[str]:
    secrets = (found["secret"] for place in places for found in place.finditer(text))
    return (secret for secret in secrets if placeholders or not _NO_SECRET.search(secret))
