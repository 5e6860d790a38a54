"""What reading a capture can raise."""


class MigrationError(Exception):
    """A capture cannot be read at the schema version asked for."""


class UnreadableCaptureError(MigrationError):
    """It is not UTF-8, not JSON, or not shaped like a capture."""


class MissingSchemaVersionError(MigrationError):
    """It has no `schema_version`, and no `default_version` was given."""


class InvalidSchemaVersionError(MigrationError):
    """A version is not of the form MAJOR.MINOR.PATCH."""


class UnsupportedSchemaVersionError(MigrationError):
    """It has a newer major version."""


class NoMigrationPathError(MigrationError):
    """No chain of registered steps leads from its version to the target."""


class UnknownEventTypeError(MigrationError):
    """It holds an event of a type that this version does not know."""
