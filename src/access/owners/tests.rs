use channels::{Address, ChannelConfig};
use durable::{OWNER, SessionKey, SessionKind};

use crate::config::StoreConfig;
use crate::home::Home;
use crate::storage;
use crate::storage::tests::database;

/// The first release recorded no owners, and gave all their chats the scope `owner`.
#[tokio::test]
async fn the_first_owner_of_an_older_store_is_told_from_its_chats() {
    // Listed, paired, those who have written, and the first.
    let cases: [(&str, &str, &str, &[&str]); 6] = [
        ("ab", "", "ba", &["a"]),
        ("ab", "", "b", &["a"]),
        ("", "ab", "ab", &["a"]),
        ("b", "a", "ab", &["a"]),
        ("a", "b", "ab", &["a"]),
        ("c", "", "a", &[]),
    ];
    let url = database::store_url();
    let folder = tempfile::tempdir().unwrap();
    let store =
        storage::open(&Home::at(folder.path()).unwrap(), &StoreConfig { url: url.map(Into::into) }).await.unwrap();
    for (number, (listed, paired, writers, expected)) in cases.into_iter().enumerate() {
        let ids = |letters: &str| Vec::from_iter(letters.chars().map(String::from));
        let upgraded = store.transact(move |tx| {
            let account = &format!("bot{number}");
            for (at, id) in ids(paired).iter().enumerate() {
                tx.execute("INSERT INTO people VALUES (?1, ?2, '', 'owner', ?3)", &[account, id, &at])?;
            }
            for id in ids(writers) {
                let at = &Address { chat: id.clone(), thread: String::new() };
                tx.open_session(&SessionKey { agent: "main", account, at, kind: SessionKind::Chat }, Some(&id), OWNER)?;
            }
            super::review_owners(tx, account, &ChannelConfig { owners: ids(listed), ..ChannelConfig::default() })?;
            let firsts = "SELECT id FROM owners WHERE account = ?1 AND person = 'owner'
                              UNION SELECT peer FROM sessions WHERE account = ?1 AND scope = 'owner'";
            tx.all::<String>(firsts, &[account])
        });
        assert_eq!(upgraded.await.unwrap(), expected, "case {number}");
    }
}
