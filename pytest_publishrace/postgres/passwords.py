"""Makes passwords."""

import hashlib
import hmac
import os
from base64 import b64encode

from pytest_publishrace.masking import conceal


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
