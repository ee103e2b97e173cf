"""Makes passwords, and keeps them out of output."""

import hashlib
import hmac
import os
import re
from base64 import b64encode
from urllib.parse import quote, quote_plus

_patterns: dict[str, re.Pattern[str]] = {}
_UNMISTAKABLE = 12


def new_password() -> str:
    password = os.urandom(16).hex()
    conceal(password)
    return password


def cheap_verifier(password: str) -> str:
    """A SCRAM verifier of one iteration: logins happen inside races, and the password is random."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored_key, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(part).decode() for part in parts))


def conceal(password: str) -> None:
    """From now on `scrub` removes this password."""
    if not password:
        return
    escaped = re.sub(r"([\\'])", r"\\\1", password)
    forms = {password, quote(password, safe=""), quote(password), quote_plus(password), escaped}
    forms |= {repr(form)[1:-1] for form in forms}
    spelled = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    if len(password) >= _UNMISTAKABLE:
        pattern = f"()(?:{spelled})"
    else:
        # Blanking every "postgres" would garble the report and give the password away.
        pattern = rf"""((?i:password)\W{{1,24}}?|:(?=(?:{spelled})@))(?:{spelled})(?!\w)"""
    _patterns[password] = re.compile(pattern)


def scrub(text: str) -> str:
    for pattern in list(_patterns.values()):
        text = pattern.sub(r"\1***", text)
    return text
