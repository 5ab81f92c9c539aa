//! The web app in a real browser. A script's error, a breach of the CSP or a load from elsewhere fails any of these.

mod driver;
mod tour;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use self::driver::Browser;
use crate::fakes::model::{Gate, Reply};
use crate::world::{STRANGER, World};

const HOSTILE: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";
/// A picture of one pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn a_device_pairs_by_code_chats_with_another_and_is_revoked() {
    let browser = Browser::start();
    let world = World::started().await;
    let laptop = browser.paired(&world, "laptop").await;
    let phone = browser.open(&world.gateway_url().await).await;
    phone.find("input.secret:focus").await;
    phone.fill("Device name", "phone").await;
    phone.fill("Pairing code", "WRONG").await;
    phone.press("Enter").await;
    phone.see("That code is wrong").await;
    phone.fill("Pairing code", world.json(&["devices", "pair"]).await["code"].as_str().unwrap()).await;
    phone.press("Enter").await;

    world.model.script([Reply::text("It is **sunny**.")]);
    phone.say("How is the weather?").await;
    for tab in [&phone, &laptop] {
        tab.find(".bubble:text-is('How is the weather?')").await;
        tab.find(".answer strong:has-text('sunny')").await;
    }
    laptop.go(world.json(&["devices", "pair"]).await["url"].as_str().unwrap()).await;
    laptop.reload().await;
    laptop.find("nav .chats a").await;
    assert_eq!(laptop.evaluate("location.hash").await, "");

    laptop.fill("Message", "/who").await;
    laptop.press("Tab").await;
    laptop.press("Enter").await;
    phone.find(".bubble:text-is('/whoami')").await;

    world.cli(&["devices", "revoke", "phone"]).await;
    phone.see("Pair this device").await;
    laptop.click("People").await;
    laptop.click("Revoke").await;
    laptop.click("Revoke").await;
    laptop.see("Pair this device").await;
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn a_reload_picks_up_the_draft_and_an_approval_lets_a_call_run() {
    let browser = Browser::start();
    let (world, gate) = (World::new(), Gate::default());
    world.set("policy.owner.write_file", "'approve'");
    let world = world.running().await;
    let tab = browser.paired(&world, "laptop").await;
    let write = Reply::text("First I will write it down.").and_call("write_file", json!({"path": "a", "content": "b"}));
    world.model.script([write.unfinished_until(&gate), Reply::text("Written.")]);
    tab.say("Take a note").await;
    tab.find(".draft :text('write it down')").await;
    tab.fill("Message", "half a thought").await;
    tab.reload().await;
    tab.find(".draft :text('write it down')").await;
    assert_eq!(tab.evaluate("document.querySelector('textarea').value").await, "half a thought");

    gate.open();
    tab.see("May I do this?").await;
    tab.reload().await;
    assert!(!world.home().join("workspace/files/a").exists());
    tab.click("Once").await;
    tab.find(".answer :text('Written.')").await;
    tab.find(".call.done :text('write_file')").await;
    assert_eq!(world.read("workspace/files/a"), "b");
    assert_eq!((tab.count(":text('write it down')").await, tab.count(".question.open").await), (json!(1), json!(0)));
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn messages_outlast_a_lost_answer_an_outage_and_a_reload_and_arrive_once() {
    let browser = Browser::start();
    let mut world = World::started().await;
    let tab = browser.paired(&world, "phone").await;
    world.model.script(["One.", "Two."].map(Reply::text));
    tab.act("loseAnswer", json!([])).await;
    tab.say("first").await;
    tab.find(".answer :text('One.')").await;

    let url = world.gateway_url().await;
    world.kill();
    world.set("gateway.listen", &format!("{:?}", url.trim_start_matches("http://")));
    tab.say("second").await;
    tab.see("Sending…").await;
    tab.see("Reconnecting…").await;
    tab.go("about:blank").await;
    world.start().await;
    world.gateway_url().await;
    tab.go(&url).await;
    tab.find(".answer :text('Two.')").await;
    assert_eq!((tab.count(".said").await, world.model.requests().len()), (json!(2), 2));
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn the_app_sends_and_receives_files() {
    let browser = Browser::start();
    let world = World::started().await;
    let tab = browser.paired(&world, "laptop").await;
    world.write("workspace/files/page.html", HOSTILE);
    world.model.script([Reply::call("send_message", json!({"file": "page.html"})), Reply::text("There.")]);
    tab.act("attach", json!(["list.txt", BASE64_STANDARD.encode("eggs and flour")])).await;
    tab.act("attach", json!(["dot.png", PNG])).await;
    tab.say("Look at these").await;
    let asked = world.model.request(1).await;
    assert!(asked.mentions("eggs and flour") && asked.images() == 1);
    tab.find(".said img[alt='dot.png']").await;
    tab.find(".answer :text('There.')").await;
    assert_eq!(tab.act("download", json!(["page.html"])).await, HOSTILE);
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn a_file_is_sent_only_if_it_was_meant_to_be() {
    const PASTE_FROM_A_SPREADSHEET: &str = "{
        const clipboardData = new DataTransfer();
        for (const type of ['text/plain', 'text/html']) clipboardData.setData(type, '12');
        clipboardData.items.add(new File(['a'], 'image.png'));
        document.querySelector('textarea').dispatchEvent(new ClipboardEvent('paste', { clipboardData }));
    }";
    let browser = Browser::start();
    let world = World::started().await;
    let tab = browser.paired(&world, "phone").await;
    tab.evaluate(PASTE_FROM_A_SPREADSHEET).await;
    assert_eq!(tab.count(".chip").await, 0);

    world.model.script([Reply::text("Hello.")]);
    tab.act("offline", json!([true])).await;
    tab.act("attach", json!(["diary.txt", BASE64_STANDARD.encode("a secret")])).await;
    tab.say("Good morning").await;
    tab.click("Remove diary.txt").await;
    tab.act("offline", json!([false])).await;
    assert!(!world.model.request(1).await.mentions("diary"));
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn a_refused_message_is_edited_with_its_files() {
    const REFUSE_ONE: &str = "{
        const real = fetch;
        window.fetch = async () => {
            window.fetch = real;
            return Response.json({ error: { message: 'Not now' } }, { status: 400 });
        };
        null
    }";
    let browser = Browser::start();
    let world = World::started().await;
    let tab = browser.paired(&world, "laptop").await;
    world.model.script([Reply::text("Seen.")]);
    tab.act("attach", json!(["list.txt", BASE64_STANDARD.encode("eggs and flour")])).await;
    tab.find(".chip:not(:has(.icon-spinner))").await;
    tab.evaluate(REFUSE_ONE).await;
    tab.say("Look at this").await;
    tab.see("Not now").await;
    tab.fill("Message", "And hurry").await;
    tab.click("Edit").await;
    tab.press("Enter").await;
    let asked = world.model.request(1).await;
    assert!(["Look at this", "And hurry", "eggs and flour"].iter().all(|words| asked.mentions(words)));
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn the_conversation_that_was_last_active_comes_first_with_its_last_words() {
    let browser = Browser::start();
    let world = World::new();
    world.set("policy.owner.write_file", "'approve'");
    let world = world.running().await;
    let write = Reply::call("write_file", json!({"path": "a", "content": "b"}));
    world.model.script([Reply::text("One."), Reply::text("Two."), write]);
    world.owner().exchange("first", "One.").await;
    world.member().exchange("second", "Two.").await;
    world.owner().ask("Take a note").await;
    let tab = browser.paired(&world, "laptop").await;
    tab.go("#/conversations").await;
    tab.find(".preview").await;
    let previews = tab.evaluate("[...document.querySelectorAll('.preview')].map((it) => it.textContent)").await;
    assert_eq!(previews, json!(["Take a note", "Two."]));
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn addresses_become_whole_links_and_a_deleted_chat_leaves_an_open_page() {
    let browser = Browser::start();
    let world = World::started().await;
    let tab = browser.paired(&world, "laptop").await;
    let text = "See https://example.com/a_(b). Or (https://example.com/c), 或https://example.com/d。好";
    world.model.script([text, "Afresh."].map(Reply::text));
    tab.say("Where?").await;
    tab.find(".answer a").await;
    let paths = tab.evaluate("[...document.querySelectorAll('.answer a')].map((link) => link.pathname)").await;
    assert_eq!(paths, json!(["/a_(b)", "/c", "/d"]));

    world.pair("phone").await.post("/api/sessions/1/delete", json!({})).await;
    tab.see("What can I do for you?").await;
    tab.say("Again").await;
    tab.find(".answer :text('Afresh.')").await;
    assert_eq!(tab.count(".said, .answer").await, 2);
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn hostile_text_is_text_on_every_page() {
    let browser = Browser::start();
    let world = World::new();
    world.set("policy.owner.write_file", "'approve'");
    let world = world.running().await;
    let (tab, elsewhere) = (browser.paired(&world, HOSTILE).await, world.telegram.server.url());
    let markdown = format!("{HOSTILE}\n\n[click](javascript:alert(3)) ![leak]({elsewhere}/pixel.png)");
    world.model.script([Reply::text(markdown).and_call("write_file", json!({"path": "a", "content": HOSTILE}))]);
    tab.say(HOSTILE).await;
    tab.see("May I do this?").await;
    assert_eq!(tab.count(".thread :text('<script>alert(2)')").await, 3);
    assert_eq!((tab.count(".thread a").await, tab.count(".thread a[href$='pixel.png']").await), (json!(1), json!(1)));

    let stranger = world.telegram.private(STRANGER);
    stranger.post(json!({"text": "hi", "from": {"id": STRANGER, "is_bot": false, "first_name": HOSTILE}}));
    stranger.expect("pairing code").await;
    world.cli(&["memory", "add", HOSTILE]).await;
    world.cli(&["cron", "add", "--every", "1d", "--text", HOSTILE]).await;
    for page in ["chat", "conversations", "conversations/1", "memory", "schedules", "queue", "people"] {
        tab.go(&format!("#/{page}")).await;
        tab.find("main :text('<img src=x'):visible").await;
        assert_eq!(tab.count("body script, img:not([src='/app/icon.svg'])").await, 0, "{page}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run scripts/real-clients"]
async fn the_doubtful_places_of_a_forget_are_kept_or_picked() {
    let browser = Browser::start();
    let world = World::started().await;
    for fact in ["My sister is vegetarian", "Vegetarian menus suit me", "I am vegetarian"] {
        world.cli(&["memory", "add", fact]).await;
    }
    let tab = browser.paired(&world, "laptop").await;
    tab.click("Memory").await;
    tab.see("I am vegetarian").await;
    tab.evaluate("document.querySelector('[aria-label=Forget]').click()").await;
    tab.find("dialog").await;
    tab.evaluate("document.querySelector('dialog .danger').click()").await;
    tab.see("Do these tell of it too?").await;
    tab.evaluate("document.querySelector('section li .quiet').click()").await;
    tab.click("Forget too").await;
    tab.miss("menus suit me").await;
    assert_eq!(world.json(&["memory", "list"]).await[0]["text"], "My sister is vegetarian");
}
