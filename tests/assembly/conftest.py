from tests.clients.conftest import always_instrumented, client  # noqa: F401
