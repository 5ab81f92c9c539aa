"""OpenAI's client, set up by its usual variables alone, and Prometheus's parser. The model behind the API echoes."""

import os
import urllib.request

import openai
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam
from prometheus_client.parser import text_string_to_metric_families

client = openai.OpenAI()
model = client.models.retrieve(next(iter(client.models.list())).id).id
messages: list[ChatCompletionMessageParam] = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "hello 世界"},
]

key = {"Idempotency-Key": "first"}
first = client.chat.completions.create(model=model, messages=messages, extra_headers=key)
assert (first.choices[0].message.content or "").endswith("hello 世界"), first
assert client.chat.completions.create(model=model, messages=messages, extra_headers=key) == first

chunks = client.chat.completions.create(model=model, messages=messages, stream=True, user="ann")
assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks).endswith("hello 世界")

with client.chat.completions.stream(model=model, messages=messages, stream_options={"include_usage": True}) as stream:
    last = stream.get_final_completion()
assert last.choices[0].finish_reason == "stop" and last.usage and last.usage.total_tokens > 0, last

tool: ChatCompletionToolParam = {"type": "function", "function": {"name": "f"}}
try:
    client.chat.completions.create(model=model, messages=messages, tools=[tool])
    raise AssertionError("a client's tools were taken")
except openai.BadRequestError as error:
    assert (error.param, error.code) == ("tools", "unsupported_parameter"), error

try:
    client.with_options(api_key="wrong").models.list()
    raise AssertionError("a wrong key was taken")
except openai.AuthenticationError as error:
    assert "devices pair" in error.message, error

address = os.environ["OPENAI_BASE_URL"].removesuffix("/v1") + "/metrics"
scrape = urllib.request.Request(address, headers={"Authorization": f"Bearer {client.api_key}"})
with urllib.request.urlopen(scrape) as response:
    families = {family.name: family for family in text_string_to_metric_families(response.read().decode())}
assert all(family.type != "unknown" and family.samples for family in families.values()), families
*buckets, _, count = (sample.value for sample in families["steadyclaw_commit_seconds"].samples)
assert buckets == sorted(buckets) and buckets[-1] == count > 0, buckets
