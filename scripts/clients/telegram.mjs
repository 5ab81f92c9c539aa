// grammY, as an echo bot.
import { Bot } from "grammy";

const { TOKEN, API_URL } = /** @type {Record<"TOKEN" | "API_URL", string>} */ (process.env);

const bot = new Bot(TOKEN, { client: { apiRoot: API_URL } });
bot.on("message:text", (context) => context.reply(`echo: ${context.message.text}`));
await bot.start();
