"""A location's fsspec options. Tasks and manifests include them, so secrets are rejected."""

import json
import re
from collections.abc import Mapping
from typing import Any

from foveal.errors import InvalidInputError, SafetyCheckError
from foveal.redaction import redact_secrets

#: Keyword arguments for an fsspec file system, such as `profile`, `endpoint_url` or `anon`.
StorageOptions = Mapping[str, Any]

_SECRET_NAME = re.compile(
    r"(?i)key$|key_id$|secret|token|passw|passphrase|credential|connection_string|auth|header|cookie"
)
# gcsfs takes the name of an authentication method as its `token`.
_AUTHENTICATION_METHOD_NAMES = "anon", "cache", "cloud", "google_default"


def validate_storage_options(options: StorageOptions, parameter_name: str) -> None:
    """Raise unless `options` is JSON data without a secret. Errors name `parameter_name`."""
    if not isinstance(options, Mapping):
        raise InvalidInputError(
            f"`{parameter_name}=` must be a mapping, got {type(options).__name__}"
        )
    for name, value in options.items():
        has_secret_name = _SECRET_NAME.search(str(name))
        if isinstance(value, Mapping) and not has_secret_name:
            validate_storage_options(value, parameter_name)
            continue
        try:
            text = json.dumps(value)
        except TypeError:
            raise InvalidInputError(
                f"option {name!r} of `{parameter_name}=` must be JSON data, "
                f"got {type(value).__name__}"
            ) from None
        is_secret = has_secret_name and value and value not in _AUTHENTICATION_METHOD_NAMES
        if is_secret or redact_secrets(text) != text:
            raise SafetyCheckError(
                f"option {name!r} of `{parameter_name}=` is a secret, which would be sent to the "
                "workers; put the credentials in a profile on each machine and set 'profile'"
            )
