"""The applications that gunicorn and uvicorn serve in test_interop.py."""

import asyncio

from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.routing import Route, WebSocketRoute

stored_lengths = []
counts = {"active": 0, "peak": 0, "streams": 0}


def wsgi_app(environ, start_response):
    """Stores the length of each PUT body, and responds with all lengths so far."""
    body = environ["wsgi.input"].read()
    if environ["REQUEST_METHOD"] == "PUT":
        stored_lengths.append(len(body))
    text = str(stored_lengths).encode()
    start_response("200 OK", [("content-length", str(len(text)))])
    return [text]


async def get_counts(request):
    return JSONResponse(counts)


async def run_work(request):
    counts["active"] += 1
    counts["peak"] = max(counts["peak"], counts["active"])
    await asyncio.sleep(1)
    counts["active"] -= 1
    return PlainTextResponse("done")


async def stream_events(request):
    async def generate_events():
        counts["streams"] += 1
        try:
            while True:
                yield "data: event\n\n"
                await asyncio.sleep(0.1)
        finally:
            counts["streams"] -= 1

    return StreamingResponse(generate_events(), media_type="text/event-stream")


async def stream_then_fail(request):
    async def generate_half():
        yield "first half"
        await asyncio.sleep(0.2)
        raise ConnectionAbortedError

    return StreamingResponse(generate_half())


async def echo_messages(websocket):
    await websocket.accept()
    async for message in websocket.iter_text():
        await websocket.send_text(message)


asgi_app = Starlette(
    routes=[
        Route("/counts/", get_counts),
        Route("/work", run_work),
        Route("/events", stream_events),
        Route("/fail", stream_then_fail),
        WebSocketRoute("/echo", echo_messages),
    ]
)
