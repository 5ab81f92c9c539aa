// Slack's own Socket Mode and Web API clients, as an echo bot.
import { SocketModeClient } from "@slack/socket-mode";
import { WebClient } from "@slack/web-api";

const { TOKEN, APP_TOKEN, API_URL } = /** @type {Record<"TOKEN" | "APP_TOKEN" | "API_URL", string>} */ (process.env);

const clientOptions = { slackApiUrl: `${API_URL}/` };
const web = new WebClient(TOKEN, clientOptions);
const socket = new SocketModeClient({ appToken: APP_TOKEN, clientOptions });
socket.on("message", async ({ event, ack }) => {
  await ack();
  if (!event.bot_id) {
    const quiet = /** @type {const} */ ({ parse: "none", unfurl_links: false, unfurl_media: false });
    await web.chat.postMessage({ channel: event.channel, text: `echo: ${event.text}`, ...quiet });
  }
});
await socket.start();
