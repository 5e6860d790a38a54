"""`GET /<job>`, for gunicorn and uvicorn."""

from tests.hosts.apps import jobs


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [jobs.do(environ["PATH_INFO"][1:]).encode()]


async def asgi(scope, receive, send):
    result = await jobs.do_async(scope["path"][1:])
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": result.encode()})
