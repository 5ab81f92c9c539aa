//! Every page of an assistant that is in use. `STEADYCLAW_TEST_SCREENSHOTS` names a folder for pictures of them.

use serde_json::json;

use super::driver::{Browser, Tab};
use crate::fakes::model::Reply;
use crate::world::{STRANGER, World};

const SPILLS: &str = "[...document.querySelectorAll('html, main, .scroller, .card')]
    .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.className)";
const PLAN: &str = "Two trains get you there before lunch:\n\n\
    | Leaves | Arrives | Changes | Fare |\n|---|---|---|--:|\n| 07:42 | 11:05 | none | €39 |\n| 08:16 | 12:20 | one | €24 |\n\n\
    I would take the **07:42**: it is direct, and you like a window seat.";

impl Tab<'_> {
    /// On a desktop and a phone, in light and in dark.
    async fn look(&self, name: &str) {
        for (screen, width, height) in [("phone", 390, 800), ("desktop", 1180, 780)] {
            for theme in ["dark", "light"] {
                self.act("dress", json!([width, height, theme])).await;
                assert_eq!(self.evaluate(SPILLS).await, json!([]), "{name} on a {screen}");
                if let Ok(folder) = std::env::var("STEADYCLAW_TEST_SCREENSHOTS") {
                    self.act("screenshot", json!([format!("{folder}/{name}-{screen}-{theme}.png")])).await;
                }
            }
        }
    }

    async fn visit(&self, page: &str, words: &str) {
        self.click(page).await;
        self.see(words).await;
        self.look(&page.to_lowercase()).await;
    }
}

/// A few weeks of use, two facts, two jobs, a mission, a stranger, and an answer that could not be sent.
async fn lived_in() -> World {
    let mut world = World::new();
    world.set("policy.owner.write_file", "'approve'");
    world.set("providers.fake.models.big.price", "{ input = 1.25, output = 10 }");
    for days_ago in [24, 21, 20, 17, 13, 12, 9, 6, 5, 2, 1_usize] {
        world.env.insert("STEADYCLAW_CLOCK_SHIFT_MS", format!("-{}", days_ago * 86_400_000));
        world.model.script([Reply::text("Nothing is due today.").using(30_000 + days_ago * 37 % 11 * 9000, 9000)]);
        world.cli(&["chat", "-m", "Anything due today?"]).await;
    }
    world.env.remove("STEADYCLAW_CLOCK_SHIFT_MS");
    world.cli(&["memory", "add", "Prefers a window seat, facing forward."]).await;
    world.cli(&["memory", "add", "Is allergic to hazelnuts; almonds are fine."]).await;
    world.start().await;
    let notes = json!({"action": "update", "strategy": "Check the listings each morning.", "next": "6h"});
    world.model.script([Reply::text("Lentil soup takes 25 minutes."), Reply::call("mission", notes)]);
    world.model.script(["Three flats so far.", "Eggs, flour and lemons."].map(Reply::text));
    world.owner().exchange("What can I cook quickly?", "Lentil").await;
    world.cli(&["cron", "add", "--cron", "0 8 * * 1-5", "--name", "Morning brief", "--prompt", "Sum up my day."]).await;
    world.cli(&["cron", "add", "--every", "3d", "--text", "Water the plants"]).await;
    world.cli(&["missions", "start", "Find a two-room flat near the river, for under €1,200 a month."]).await;
    world.model.request(14).await;
    world.telegram.private(STRANGER).exchange("hello", "pairing code").await;
    world.member().block_the_bot(true);
    world.member().say("What is on the shopping list?");
    world.wait_for_status(|status| status["queue"]["parked_deliveries"] == 1).await;
    world
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn every_page_fits_both_screens_and_its_buttons_work() {
    let browser = Browser::start();
    let world = lived_in().await;
    browser.open(&world.gateway_url().await).await.look("pair").await;
    let tab = browser.paired(&world, "Laptop").await;
    tab.see("What can I do for you?").await;
    tab.look("welcome").await;

    world.write("workspace/files/timetable.txt", "07:42, 08:16");
    let note = json!({"path": "trips/saturday.md", "content": "07:42 to the coast, window seat"});
    let read = Reply::call("read_file", json!({"path": "timetable.txt"}));
    world.model.script([read, Reply::text(PLAN).and_call("write_file", note), Reply::text("Saved.")]);
    tab.say("Find me a train to the coast on Saturday").await;
    tab.find("nav .chats a").await;
    tab.find(".question.open").await;
    tab.look("chat").await;

    tab.visit("Queue", "Needs your approval").await;
    tab.click("Approve once").await;
    tab.miss("Needs your approval").await;
    world.member().block_the_bot(false);
    tab.click("Retry").await;
    world.member().next().await;
    tab.see("All clear").await;
    tab.look("empty").await;

    tab.visit("Conversations", "Lentil soup").await;
    tab.click("Saved.").await;
    tab.see("Open chat").await;
    tab.look("transcript").await;

    tab.visit("Memory", "hazelnuts").await;
    tab.fill("New fact", "Plays the cello.").await;
    tab.click("Add").await;
    tab.see("Plays the cello.").await;
    tab.fill("Search", "cello").await;
    tab.miss("hazelnuts").await;
    tab.click("Forget").await;
    tab.look("dialog").await;
    tab.click("Forget").await;
    tab.see("Nothing was found").await;

    tab.visit("Schedules", "Morning brief").await;
    tab.click("Run now").await;
    while world.owner().next().await.text != "Water the plants" {}
    tab.click("Pause").await;
    tab.see("Resume").await;
    assert_eq!(world.json(&["cron", "show", "2"]).await["state"], "paused");
    tab.reload().await;
    tab.visit("Missions", "near the river").await;
    tab.visit("Usage", "Tokens a day").await;
    tab.visit("People", "Let in").await;
    tab.click("Let in").await;
    tab.see("Paired people").await;
    assert_eq!(world.json(&["pairing", "list"]).await["people"][0]["role"], "member");

    tab.act("dress", json!([390, 800, "light"])).await;
    tab.click("Menu").await;
    tab.look("drawer").await;
}
