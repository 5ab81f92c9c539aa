"""lark-oapi, as an echo bot."""

import json
import os

import lark_oapi as lark  # type: ignore[import-untyped]

APP_ID, APP_SECRET, API_URL = (os.environ[name] for name in ("APP_ID", "APP_SECRET", "API_URL"))

client = lark.Client.builder().app_id(APP_ID).app_secret(APP_SECRET).domain(API_URL).build()


def echo(received: lark.im.v1.P2ImMessageReceiveV1) -> None:
    message = received.event.message
    content = json.dumps({"text": "echo: " + json.loads(message.content)["text"]})
    body = lark.im.v1.ReplyMessageRequestBody.builder().msg_type("text").content(content).uuid(message.message_id)
    request = lark.im.v1.ReplyMessageRequest.builder().message_id(message.message_id).request_body(body.build())
    client.im.v1.message.reply(request.build())


handler = lark.EventDispatcherHandler.builder("", "").register_p2_im_message_receive_v1(echo).build()
lark.ws.Client(APP_ID, APP_SECRET, event_handler=handler, domain=API_URL, log_level=lark.LogLevel.ERROR).start()
