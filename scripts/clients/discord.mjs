// discord.js, as an echo bot.
import { Client, Events, GatewayIntentBits, MessageFlags, Partials } from "discord.js";

const { TOKEN, API_URL } = /** @type {Record<"TOKEN" | "API_URL", string>} */ (process.env);
const { Guilds, GuildMessages, DirectMessages, MessageContent } = GatewayIntentBits;

const client = new Client({
  intents: [Guilds, GuildMessages, DirectMessages, MessageContent],
  partials: [Partials.Channel],
  allowedMentions: { parse: [] },
  enforceNonce: true,
  rest: { api: API_URL.replace(/\/v10$/, "") },
});
client.on(Events.MessageCreate, async (message) => {
  if (!message.author.bot) {
    await message.channel.send({ content: `echo: ${message.content}`, flags: MessageFlags.SuppressEmbeds });
  }
});
await client.login(TOKEN);
