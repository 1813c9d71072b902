"""Takes secrets out of a server's command line, and finds them so that its log can be cleaned too."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from tokendyno.core.secrets import HIDDEN, is_secret

# A name and its value inside one word: --api-key=K, HF_TOKEN=K, a JSON field, or a flag in a line for a shell.
_NAMED_VALUE = re.compile(r"""(?=(?<![\w-])([\w-]+)(?:=|["']\s*:\s*|(?<=\w) +)["']?([^\s"',&}]+))""")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def secrets_in(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    return [secret for secret in keys_in(command, env) if not re.fullmatch(r"\{env\.\w+\}?|", secret)]


def keys_in(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Whatever stands where a secret would, placeholders included."""
    found = [value for name, value in env.items() if is_secret(name, value)]
    flag = ""
    for word in command:
        if word.startswith("-"):
            flag = word if "=" not in word and word.startswith("--") else ""
        elif is_secret(flag, word):  # vLLM's --api-key takes several
            found.append(word)
    for word in (*command, *env.values()):
        found += _URL_PASSWORD.findall(word) + re.findall(r"Bearer +([^\s\"']+)", word)
        pairs = (match.groups() for match in _NAMED_VALUE.finditer(word))
        found += [value for name, value in pairs if is_secret(name, value) and value[0] != "-"]
    return found


def inherited_secrets() -> list[str]:
    return [value for name, value in os.environ.items() if is_secret(name, value) and name != "PWD"]


def shown(command: Sequence[str], env: Mapping[str, str]) -> str:
    """As a shell would take it."""
    secrets = sorted(secrets_in(command, env), key=len, reverse=True)
    pattern = re.compile("|".join(rf"(?<![\w-]){re.escape(secret)}(?![\w-])" for secret in secrets) or r"(?!)")
    settings = (f"{name}={shlex.quote(pattern.sub(HIDDEN, value))}" for name, value in env.items())
    return " ".join([*settings, *(_quoted(pattern.sub(HIDDEN, word)) for word in command)])


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"[\w@%+=:./{}-]+", word) else shlex.quote(word)
