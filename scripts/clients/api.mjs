// OpenAI's client, set up by its usual variables alone. The model behind the API echoes.
import assert from "node:assert/strict";
import OpenAI from "openai";

const client = new OpenAI();
const { completions } = client.chat;
const { id: model } = await client.models.retrieve((await client.models.list()).data[0].id);
const request = { model, messages: [/** @type {const} */ ({ role: "user", content: "hello 世界" })] };

const key = { headers: { "Idempotency-Key": "first" } };
const first = await completions.create(request, key);
assert.match(first.choices[0].message.content ?? "", /hello 世界$/);
assert.deepEqual(await completions.create(request, key), first);

let text = "";
for await (const chunk of await completions.create({ ...request, stream: true, user: "ann" })) {
  text += chunk.choices[0].delta.content ?? "";
}
assert.match(text, /hello 世界$/);

const last = await completions.stream({ ...request, stream_options: { include_usage: true } }).finalChatCompletion();
assert.ok(last.choices[0].finish_reason === "stop" && last.usage?.total_tokens);

await assert.rejects(completions.create({ ...request, n: 2 }), { status: 400, param: "n" });
await assert.rejects(new OpenAI({ apiKey: "wrong" }).models.list(), OpenAI.AuthenticationError);
