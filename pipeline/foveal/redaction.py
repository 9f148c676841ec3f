"""Detection and removal of credentials in URLs, so that none is stored or printed.

The input may be a single URL or a message with several. Every pattern takes linear time.
"""

import re

_PLACEHOLDER = "REDACTED"
_SECRET_PARAMETER_NAME = (
    r"[\w.-]*(token_*|secret|signature|passw(or)?d|credentials?"
    r"|(api|access|auth|app|secret|private)[_-]?key(_?id)?)"
    r"|([\w.-]*[_.-])?(sig|pwd|auth|authorization|jwt|hmac|session_?id|subscription-key)"
    # `key` also names objects, so a value that is a number, a path or a file name is not a secret.
    r"|key(?==(?!\d+(?![\w-]))[\w-]+(?![\w./%-]))"
)
# The separators are percent-encoded if the URL is a parameter of another URL. A final punctuation
# mark belongs to the surrounding message.
_SECRET_PARAMETER = re.compile(
    rf"(?i)(?P<prefix>([?&;#]|%3F|%26)({_SECRET_PARAMETER_NAME})(=|%3D))[^&#\s]*[^&#\s'\",:;)]"
)
# In HTTP a user name alone is often a token. Other protocols use it for an account name.
_HTTP_USER = re.compile(r"(?i)(?P<prefix>https?://)[^/?#\s]+@")
# A password may contain "/" and "@". The colon may instead belong to an ARN, an IPv6 address, the
# surrounding message or a port, which a bucket never has.
_USER_AND_PASSWORD = re.compile(
    r"(?i)(?P<prefix>(?P<bucket_protocol>s3a?|gc?s|az)?://)(?!arn:)[^/:\[\s]*:"
    r"(?(bucket_protocol)(?!\s)|(?!\d{1,5}[/?]|\d{0,5}\W?\s))[^@]*@(\S*@)?"
)


def redact_secrets(text: str) -> str:
    """Replace the passwords, tokens and signatures of all URLs in `text` with a placeholder."""
    if "://" not in text:
        return text
    if "@" in text:
        # If the searched text ends in "@", every search for "@" succeeds, so the time is linear.
        end = text.rindex("@") + 1
        replacement = rf"\g<prefix>{_PLACEHOLDER}@"
        searched_text = _USER_AND_PASSWORD.sub(replacement, text[:end])
        text = _HTTP_USER.sub(replacement, searched_text) + text[end:]
    start = text.index("://")
    return text[:start] + redact_parameters(text[start:])


def redact_parameters(text: str) -> str:
    """Replace the values of the secret query parameters in `text`, which may be a relative URL."""
    if "=" not in text and "%3D" not in text.upper():
        return text
    return _SECRET_PARAMETER.sub(rf"\g<prefix>{_PLACEHOLDER}", text)
