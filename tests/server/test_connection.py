import asyncio
import socket

import pytest
import uvicorn

from opscli.server import connection

REQUEST = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n"


async def slow_page(_scope, _receive, send):
    await asyncio.sleep(1)
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"done"})


@pytest.mark.parametrize("sent", [b"", REQUEST[:20], REQUEST])
def test_a_connection_that_brings_no_whole_request_is_closed(monkeypatch, sent):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.5)
    options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": 1}
    server = uvicorn.Server(uvicorn.Config(slow_page, http=connection.Connection, **options))

    async def converse(listener):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(sent)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            if sent == REQUEST:  # an answer may take longer, and the next request may not
                await reader.readuntil(b"done")
                writer.write(REQUEST[:20])
            await asyncio.wait_for(reader.read(), 30)
        finally:
            writer.close()
            server.should_exit = True
            await serving

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(converse(listener))
