"""The base class of every record that is read from a settings file or a manifest."""

import tomllib
from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from foveal.errors import InvalidInputError, make_unknown_name_error


def make_choice_validator(kind: str, choices: Collection[str]) -> AfterValidator:
    """Return a Pydantic validator that accepts only the names in `choices`."""

    def validate_choice(name: str) -> str:
        if name not in choices:
            raise ValueError(make_unknown_name_error(kind, name, choices))
        return name

    return AfterValidator(validate_choice)


class Settings(BaseModel):
    """An immutable, validated record that rejects unknown keys.

    A field's serialized key is its alias if it has one, so that a stored key stays fixed when
    the field is renamed.
    """

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            keys = {field.serialization_alias or name for name, field in cls.model_fields.items()}
            for key in values.keys() - keys - cls.model_fields.keys():
                raise ValueError(make_unknown_name_error("setting", key, keys))
        return values

    @classmethod
    def from_mapping(cls, values: Mapping[str, object], origin: str) -> Self:
        """Validate `values`. An error names `origin` and the first invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first_error = error.errors()[0]
            key = ".".join(map(str, first_error["loc"]))
            reason = first_error["msg"].removeprefix("Value error, ")
            raise InvalidInputError(": ".join(filter(None, [origin, key, reason]))) from None

    @classmethod
    def from_toml(cls, data: bytes, origin: str, **defaults: object) -> Self:
        """Parse and validate the TOML document `data`, which was read from the file `origin`."""
        try:
            values = tomllib.loads(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InvalidInputError(f"{origin} is not UTF-8 text; save it as UTF-8") from None
        except ValueError as error:
            raise InvalidInputError(f"{origin} is not valid TOML: {error}") from None
        except RecursionError:
            raise InvalidInputError(f"{origin} is not valid TOML: nested too deeply") from None
        return cls.from_mapping(defaults | values, origin)

    def replace(self, **changes: object) -> Self:
        """Return a copy with some fields replaced. The new values are not validated."""
        return self.model_copy(update=changes)
