//! Whatever is typed, through the transaction that accepts it.

use channels::{Address, Author};
use durable::Epoch;

use super::*;
use crate::chat_name::ChatName;
use crate::config::Config;
use crate::home::Home;
use crate::tasks::{JobAction, NewJob, Origin, Timing};
use crate::{conversations, storage};
use durable::Sender;

const TYPED: &[&str] = &[
    "/approve #1 always",
    "/deny c1 not that",
    "/choose 1 2",
    "/tasks tell 1 go on",
    "/tasks allow #1 2",
    "/tasks pause 1",
    "/tasks 1",
    "/model `ollama/other`",
    "/think high",
    "/memory forget m1",
    "/memory search 3 June 2023",
    "/new hello",
    "/retry",
    "/status",
    "/tmp is full",
];

fn typed(chat: &str, text: &str) -> Event {
    Event {
        key: chat.into(),
        at: Address { chat: chat.into(), thread: String::new() },
        author: Author { id: "1".into(), ..Author::default() },
        body: Body::text(text.to_owned()),
        message_id: None,
        addressed: true,
        in_group: false,
        sent_at: None,
        edit: None,
        album: None,
    }
}

async fn ingress_in(folder: &std::path::Path) -> Ingress {
    let home = Home::at(folder).unwrap();
    std::fs::write(home.config_file(), "agent.model = 'ollama/m'").unwrap();
    let config = Config::load(&home).unwrap();
    let store = storage::open(&home, &config.store).await.unwrap();
    let (_engines, engine) = watch::channel(Arc::new(Engine::new(&home, &config, store).unwrap()));
    let access = ChannelConfig { owners: vec!["1".into()], ..ChannelConfig::default() };
    Ingress::new(Node::new(engine, Epoch(0)), "bot", access)
}

#[tokio::test]
async fn the_transaction_reads_no_skill() {
    let folder = tempfile::tempdir().unwrap();
    let mut ingress = ingress_in(folder.path()).await;
    let skill = ingress.node.engine().agents.get(crate::config::MAIN_AGENT).workspace.join("skills/tea");
    std::fs::create_dir_all(&skill).unwrap();
    std::fs::write(skill.join("SKILL.md"), "---\ndescription: Brewing\n---\nLet it steep.").unwrap();
    let events = [typed("a", "/tea two cups"), typed("b", "/new /skill tea")];
    events.iter().for_each(|event| ingress.read_skills_for_event(event));
    std::fs::remove_dir_all(skill).unwrap();

    let store = ingress.node.store.clone();
    let admit = move |tx: &mut Tx| -> Result<usize> {
        events.iter().try_for_each(|event| ingress.admit(tx, event))?;
        tx.one("SELECT COUNT(*) FROM inbox WHERE body LIKE '%Let it steep.%'", &[])
    };
    assert_eq!(store.transact(admit).await.unwrap(), 2);
}

#[tokio::test]
async fn fuzz_what_is_typed_is_answered_or_queued() {
    let folder = tempfile::tempdir().unwrap();
    let ingress = ingress_in(folder.path()).await;
    let store = ingress.node.store.clone();

    let fuzz = move |tx: &mut Tx| {
        let (action, timing) = (JobAction::Text("hi".into()), Timing { every: Some("1d".into()), ..Timing::default() });
        let job = NewJob { name: None, action, timing, rights: Vec::new(), skips_missed: false, urgent: false };
        let session = &conversations::reach_owner(tx).and_then(|chat| tx.session(chat))?;
        let origin = Origin { sender: &Sender::owner(), session, untrusted: false };
        job.create(tx, &origin, None, &jiff::tz::TimeZone::UTC)?.unwrap();

        let mut chats = 0_u32..;
        fuzzer::text(TYPED, |text| {
            let chat = chats.next().unwrap().to_string();
            let mut ingress = ingress.clone();
            ingress.read_skills_for(text);
            ingress.admit(tx, &typed(&chat, text)).unwrap();
            let session =
                conversations::known_chat(tx, &ChatName::parse(&format!("bot:{chat}")).unwrap()).unwrap().unwrap();
            let backlog = conversations::backlog(tx, session.id, &Sender::owner().person).unwrap();
            let queued = "SELECT (SELECT COUNT(*) FROM memory_commands WHERE session = ?1)
                              + (SELECT COUNT(*) FROM model_commands WHERE session = ?1)";
            let replies = backlog.deliveries + tx.one::<usize>(queued, &[&session.id]).unwrap();
            assert_eq!(replies, usize::from(commands::parse(text).is_some()));
            assert!(replies + backlog.messages > 0);
        });
        Ok(())
    };
    store.transact(fuzz).await.unwrap();
}
