//! The backends' contract, and the pure parts of search.

use std::time::Duration;

use jiff::tz::TimeZone;
use tempfile::TempDir;

use super::catalogue::{MemoryEntry, MemoryKind, Source};
use super::dates::When;
use super::query::Query;
use super::*;
use crate::config::StoreConfig;
use crate::storage;
use crate::storage::tests::database;

const PATIENCE: Duration = Duration::from_secs(60);

struct Fixture {
    memories: Memories,
    mine: Scoped,
    config: Config,
    _folder: Arc<TempDir>,
}

impl Fixture {
    async fn new(backend: Backend, url: Option<String>) -> Self {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), Config::default());
        (config.memory.backend, config.store) = (backend, StoreConfig { url: url.map(Into::into) });
        Self::open(folder.into(), config).await
    }

    async fn open(folder: Arc<TempDir>, config: Config) -> Self {
        let home = Home::at(folder.path()).unwrap();
        let store = storage::open(&home, &config.store).await.unwrap();
        let memories = Memories::new(&home, &config, store, Indexing::Here).unwrap();
        Self { mine: memories.of_owner("main"), memories, config, _folder: folder }
    }

    /// The same home folder, with another config.
    async fn with(&self, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = self.config.clone();
        change(&mut config);
        Self::open(self._folder.clone(), config).await
    }

    async fn run<T: Send + 'static>(&self, work: impl Fn(&mut Tx, &Scoped) -> Result<T> + Send + 'static) -> T {
        let mine = self.mine.clone();
        self.mine.refresh().await.unwrap();
        let value = self.memories.0.store.transact(move |tx| work(tx, &mine)).await.unwrap();
        self.memories.flush(None).await.unwrap();
        value
    }

    /// Commits, and leaves the backend as a crash would.
    async fn run_unflushed(&self, work: impl Fn(&mut Tx, &Scoped) -> Result<()> + Send + 'static) {
        let mine = self.mine.clone();
        self.memories.0.store.transact(move |tx| work(tx, &mine)).await.unwrap()
    }

    async fn migrate(&self) -> Result<usize> {
        self.memories.migrate(&self.config).await
    }

    async fn put(&self, entries: Vec<MemoryEntry>) {
        self.run(move |tx, mine| mine.put(tx, &entries)).await;
    }

    async fn find(&self, query: &str) -> Vec<String> {
        self.mine.search(query, 10, PATIENCE).await.unwrap().into_iter().map(|found| found.entry.text).collect()
    }

    async fn recall(&self, message: &str) -> String {
        self.mine.recall(message, 2000, &TimeZone::UTC, |_, _| false).await.unwrap().text().unwrap_or_default()
    }

    fn write(&self, path: &str, text: &str) {
        let path = self._folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn index_files(&self) -> Vec<PathBuf> {
        let space = self._folder.path().join("index").read_dir().unwrap().next().unwrap().unwrap();
        space.path().join("keywords").read_dir().unwrap().map(|file| file.unwrap().path()).collect()
    }
}

async fn each_backend() -> Vec<Fixture> {
    let mut fixtures = Vec::new();
    for backend in [Backend::Store, Backend::Markdown] {
        fixtures.push(Fixture::new(backend, database::store_url()).await);
    }
    fixtures
}

fn fact(text: &str) -> MemoryEntry {
    new_entry(MemoryKind::Fact, text.into(), String::new(), 1_700_000_000_000)
}

fn fillers(count: usize) -> Vec<MemoryEntry> {
    (0..count).map(|number| fact(&format!("filler number {number}"))).collect()
}

#[tokio::test]
async fn what_is_put_comes_back_as_it_was_until_it_is_replaced_or_forgotten() {
    for it in each_backend().await {
        let text = "# Not a heading\n\n- nor an item <!-- {\"id\":\"x\"} -->\n  indented\n---\n密码 🔑";
        let source = Some(Source::Transcript { session: durable::SessionId(1), first: 2, last: 3 });
        let odd = MemoryEntry {
            key: "a --> <!-- b".into(),
            kind: MemoryKind::Episode,
            untrusted: true,
            source,
            ..fact(text)
        };
        let (old, new) = (fact("Lives in Graz"), fact("Lives in Linz"));
        it.put(vec![odd.clone(), old.clone()]).await;
        it.put(vec![old.clone()]).await;
        assert_eq!(it.run(|tx, mine| mine.get(tx, "a --> <!-- b")).await, Some(odd));
        assert_eq!(it.find("where do I live?").await, ["Lives in Graz"]);

        let key = new.key.clone();
        it.run(move |tx, mine| mine.save(tx, &new, std::slice::from_ref(&old.key))).await.unwrap();
        assert_eq!(it.find("lives").await, ["Lives in Linz"]);
        it.run(move |tx, mine| mine.forget(tx, std::slice::from_ref(&key), None)).await.unwrap();
        assert!(it.find("lives").await.is_empty());
        assert_eq!(it.find("密码").await, [text]);
    }
}

#[tokio::test]
async fn the_backend_none_keeps_and_finds_nothing() {
    let it = Fixture::new(Backend::None, None).await;
    it.write("workspace/MEMORY.md", "Lives in Graz");
    it.put(vec![fact("Lives in Graz")]).await;
    assert!(it.find("Graz").await.is_empty());
    let store = it.with(|config| config.memory.backend = Backend::Store).await;
    assert!(store.run(|tx, mine| mine.before(tx, MemoryKind::Fact, i64::MAX, 1)).await.is_empty());
}

#[tokio::test]
async fn another_scope_sees_nothing_and_another_agent_only_by_the_allow_list() {
    for it in each_backend().await {
        it.put(vec![fact("The PIN is 4711")]).await;
        it.write("workspace/memory/bank.md", "The PIN of the card is 0815");
        let allowed = it.with(|config| drop(config.memory.reads.insert("coder".into(), vec!["main".into()]))).await;
        let count = async |memories: &Memories, agent, scope| {
            Scoped::new(memories.clone(), agent, scope).search("4711", 10, PATIENCE).await.unwrap().len()
        };
        assert_eq!(count(&it.memories, "coder", OWNER).await, 0);
        assert_eq!(count(&allowed.memories, "coder", OWNER).await, 1);
        assert_eq!(count(&allowed.memories, "coder", "group:bot:1").await, 0);
        let member = Scoped::new(it.memories.clone(), "main", "bot:2");
        assert!(member.search("PIN", 10, PATIENCE).await.unwrap().is_empty());
        assert!(it.run(move |tx, _| member.forget(tx, &[fact("The PIN is 4711").key], None)).await.is_err());
    }
}

#[tokio::test]
async fn a_change_of_backend_is_refused_until_the_memories_have_moved() {
    for it in each_backend().await {
        it.put(vec![fact("Lives in Graz")]).await;
        let other = if it.config.memory.backend == Backend::Store { Backend::Markdown } else { Backend::Store };
        let moved = it.with(|config| config.memory.backend = other).await;
        let refusal = moved.run(|tx, mine| Ok(mine.require(tx).unwrap_err().to_string())).await;
        assert!(refusal.contains("memory migrate"), "{refusal}");
        assert_eq!(moved.migrate().await.unwrap(), 1);
        assert_eq!(moved.find("Graz").await, ["Lives in Graz"]);
        assert_eq!(moved._folder.path().join("memory/main/owner/facts.md").exists(), other == Backend::Markdown);
        assert_eq!(it.migrate().await.unwrap(), 1);
        assert_eq!(it.find("Graz").await, ["Lives in Graz"]);
    }
}

#[tokio::test]
async fn edits_by_hand_are_picked_up_and_kept() {
    let (it, file) = (Fixture::new(Backend::Markdown, None).await, "memory/main/owner/facts.md");
    it.write(file, "\u{feff}# Mine\r\n\r\n* Drinks tea \r\n- Keeps bees\r\n  on the roof");
    it.put(vec![fact("Plays chess")]).await;
    assert_eq!(it.find("tea").await, ["Drinks tea"]);
    assert_eq!(it.find("roof").await, ["Keeps bees\non the roof"]);
    it.run(|tx, mine| mine.forget(tx, &[fact("Drinks tea").key], None)).await.unwrap();
    let text = std::fs::read_to_string(it._folder.path().join(file)).unwrap();
    assert!(text.starts_with("# Mine\n\n- Keeps bees\n  on the roof\n- Plays chess <!-- "), "{text}");

    it.write(file, &text.replace("chess", "the oboe"));
    assert_eq!(it.find("plays").await, ["Plays the oboe"]);
    it.write(file, "\0not text");
    assert_eq!(it.find("plays").await, ["Plays the oboe"]);
    it.run_unflushed(|tx, mine| mine.put(tx, &[fact("Rows")])).await;
    assert!(refusal(it.mine.flush().await.unwrap_err()).unwrap().contains("save it as UTF-8"));
    it.write(file, "");
    it.mine.flush().await.unwrap();
    assert!(std::fs::read_to_string(it._folder.path().join(file)).unwrap().starts_with("- Rows"));
}

#[tokio::test]
async fn a_change_that_a_crash_kept_from_the_files_outlasts_an_edit_and_then_reaches_them() {
    let (it, file) = (Fixture::new(Backend::Markdown, None).await, "memory/main/owner/facts.md");
    let text = || std::fs::read_to_string(it._folder.path().join(file)).unwrap();
    it.put(vec![fact("Lives in Graz")]).await;
    it.run_unflushed(|tx, mine| mine.save(tx, &fact("Lives in Linz"), &[fact("Lives in Graz").key]).map(drop)).await;
    assert!(text().contains("Graz"));
    it.write(file, &format!("{}- Keeps bees\n", text()));

    let restarted = it.with(|_| {}).await;
    assert_eq!(restarted.find("lives").await, ["Lives in Linz"]);
    restarted.mine.flush().await.unwrap();
    assert!(text().starts_with("- Keeps bees\n- Lives in Linz") && !text().contains("Graz"), "{}", text());
}

/// Stands for a remote store. It takes every entry that it was ever sent to be near any query.
#[derive(Default)]
struct Remote(std::sync::Mutex<Vec<String>>);

#[async_trait::async_trait]
impl MemoryBackend for Remote {
    async fn write(&self, _: &Space, _: std::collections::HashSet<String>, entries: Vec<MemoryEntry>) -> Result<()> {
        self.0.lock().unwrap().extend(entries.into_iter().map(|entry| entry.key));
        Ok(())
    }

    async fn search(&self, _: &Space, _: &str, _: usize) -> Result<Vec<(String, f32)>> {
        Ok(self.0.lock().unwrap().iter().map(|key| (key.clone(), 0.9)).collect())
    }
}

#[tokio::test]
async fn a_backend_finds_entries_by_itself_but_none_that_is_forgotten() {
    let Fixture { memories, mine, config, _folder } = Fixture::new(Backend::Store, None).await;
    drop(mine);
    let shared = Shared { backend: Some(Box::new(Remote::default())), ..Arc::into_inner(memories.0).unwrap() };
    let memories = Memories(Arc::new(shared));
    let it = Fixture { mine: memories.of_owner("main"), memories, config, _folder };
    it.put(vec![fact("Keeps bees")]).await;
    assert_eq!(it.find("honey").await, ["Keeps bees"]);
    it.run(|tx, mine| mine.forget(tx, &[fact("Keeps bees").key], None)).await.unwrap();
    assert!(it.find("honey").await.is_empty());
}

#[tokio::test]
async fn fuzz_the_arguments_of_a_tool_are_understood_or_refused() {
    let it = Fixture::new(Backend::Store, None).await;
    let caller = ::tools::Caller::owner(it._folder.path(), it._folder.path());
    for tool in tools(&it.memories, &TimeZone::UTC, &Arc::new(crate::mask::Mask::new([]))) {
        let valid = if tool.spec().name == "memory_search" { "query" } else { "text" };
        fuzzer::json(&[serde_json::json!({valid: "t", "replaces": ["m1"]})], |arguments| {
            let outcome = tool.prepare(&arguments.to_string(), &caller);
            assert!(!outcome.as_ref().map_or_else(|why| why, |it| &it.intent.summary).is_empty());
            outcome.is_ok()
        });
    }
}

#[tokio::test]
async fn notes_are_searched_while_they_exist() {
    let it = Fixture::new(Backend::Store, None).await;
    it.write("workspace/Memory/2026-03-04.MD", "## Morning\r-\u{a0}The boiler was\r  repaired.\r\rLunch.");
    assert!(
        it.recall("Who repaired the boiler?")
            .await
            .ends_with("2026-03-04, in workspace/Memory/2026-03-04.MD) The boiler was repaired.")
    );
    std::fs::remove_dir_all(it._folder.path().join("workspace")).unwrap();
    assert!(it.find("boiler").await.is_empty());
}

#[tokio::test]
async fn an_index_that_is_behind_missing_or_damaged_still_gives_the_right_answer() {
    let it = Fixture::new(Backend::Store, None).await;
    it.put([vec![fact("Keeps zebras")], fillers(600)].concat()).await;
    assert_eq!(it.find("zebra").await, ["Keeps zebras"]);
    it.put(vec![fact("Sold a zebra")]).await;
    assert_eq!(it.find("zebra").await.len(), 2);

    for ending in ["meta.json", ".term", ".idx", ".fast"] {
        let files = it.index_files().into_iter().filter(|file| file.to_str().unwrap().ends_with(ending));
        files.for_each(|file| std::fs::write(file, "damaged").unwrap());
        assert_eq!(it.with(|_| {}).await.find("zebra").await.len(), 2, "{ending}");
    }
    it.memories.discard_indexes().unwrap();
    assert_eq!(it.find("zebra").await.len(), 2);
}

#[tokio::test]
async fn a_forgotten_entrys_words_leave_the_index() {
    let it = Fixture::new(Backend::Store, None).await;
    it.put([vec![fact("Keeps zebras")], fillers(3)].concat()).await;
    it.mine.catch_up(|_, _| {}).await.unwrap();
    let holders = async || {
        let (space, query) = (it.run(|tx, mine| mine.lock(tx)).await, Query::parse("zebra", 0));
        let mut evidence = rank::Evidence { holders: vec![0; query.terms.len()], ..Default::default() };
        it.memories.snapshot(&space).unwrap().gather(&query, Depth::Kept, &mut evidence).unwrap();
        evidence.holders[query.clues[0].exact]
    };
    assert_eq!(holders().await, 1);
    it.run(|tx, mine| mine.forget(tx, &[fact("Keeps zebras").key], None)).await.unwrap();
    assert!(it.find("zebra").await.is_empty());
    it.memories.purge_all().await.unwrap();
    assert_eq!(holders().await, 0);
}

#[tokio::test]
async fn words_are_found_in_their_other_forms_in_any_script() {
    let cases = [
        ("今天玩成语接龙游戏", &["成语接龙", "成语", "我们玩了什么游戏？"][..]),
        ("用户的猫叫咪咪", &["猫"]),
        ("東京でラーメンを食べた", &["ラーメン", "ﾗｰﾒﾝ", "東京"]),
        ("서울에서 살아요", &["서울"]),
        ("ฉันชอบกินข้าวผัด", &["ข้าวผัด"]),
        ("Crème brûlée at the Café", &["CREME", "cafe\u{301}"]),
        ("She bought running shoes", &["buy", "runs", "shoe"]),
        ("Wohnungen in der Hauptstraße", &["Wohnung", "hauptstrasse"]),
        ("Купила новые книги", &["книга"]),
        ("The Who", &["the who"]),
    ];
    let it = Fixture::new(Backend::Store, None).await;
    it.put(cases.iter().map(|(text, _)| fact(text)).collect()).await;
    for is_indexed in [false, true] {
        for (text, queries) in cases {
            for query in queries {
                assert_eq!(it.find(query).await.first().map(String::as_str), Some(text), "{query} {is_indexed}");
            }
        }
        it.mine.catch_up(|_, _| {}).await.unwrap();
    }
}

#[tokio::test]
async fn any_text_is_a_valid_entry_and_a_valid_query() {
    let pieces =
        Vec::from_iter("\" AND ( ) * : - \\ \u{301} \u{feff} 密 ー İ ß 🔑 \n . 2026 月 31 may @ # a".split(' '));
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = || {
        (0..random.usize(1..30))
            .map(|_| [pieces[random.usize(..pieces.len())], " "][random.usize(..4) / 3])
            .collect::<String>()
    };
    let it = Fixture::new(Backend::Markdown, None).await;
    let texts = Vec::from_iter((0..60).filter_map(|_| clean(&text(), MAX_FACT_BYTES).ok()));
    it.put(texts.iter().map(|text| fact(text)).collect()).await;
    it.mine.catch_up(|_, _| {}).await.unwrap();
    for text in texts {
        let key = fact(&text).key;
        assert_eq!(it.run(move |tx, mine| mine.get(tx, &key)).await.unwrap().text, text);
        assert_eq!(it.find(&text).await.is_empty(), Query::parse(&text, 0).clues.is_empty(), "{text:?}");
        assert!(excerpt(&text, &text, 16).len() <= 16);
    }
}

#[tokio::test]
async fn neighbours_speakers_and_dates_inform_the_rank() {
    let line = |text: &str, day: &str| {
        let at = format!("{day}T12:00Z").parse::<jiff::Timestamp>().unwrap().as_millisecond();
        new_entry(MemoryKind::Imported, text.into(), day.into(), at)
    };
    let it = Fixture::new(Backend::Store, None).await;
    it.put(vec![
        line("Ann: Which instrument do you play?", "2025-01-10"),
        line("Bob: The oboe, mostly.", "2025-01-10"),
        line("Bob: I went hiking in the Alps.", "2025-03-05"),
        line("Ann: Bob, I went hiking in Wales.", "2025-08-20"),
        line("Bob: I went hiking in Norway.", "2025-11-02"),
    ])
    .await;
    assert!(it.find("instrument").await[1].contains("oboe"));
    assert!(it.find("Where did Ann hike?").await[0].contains("Wales"));
    assert!(it.find("Where did Bob hike?").await[0].contains("Norway"));
    assert!(it.find("Where did Bob hike in March 2025?").await[0].contains("Alps"));
}

#[test]
fn dates_are_read_as_people_write_them() {
    let named = |text| When::named_in(&text::tokens(text), 1_772_625_600_000).map(|it| (it.year, it.month, it.day));
    for text in ["on 3rd of June, 2023", "June 3 2023", "2023-06-03", "am 3. Juni 2023", "2023年6月3日"] {
        assert_eq!(named(text), Some((Some(2023), Some(6), Some(3))), "{text}");
    }
    assert_eq!(named("in May"), Some((None, Some(5), None)));
    assert_eq!(named("yesterday"), Some((Some(2026), Some(3), Some(3))));
    assert_eq!(named("May I march?"), None);
}

#[tokio::test]
async fn recall_brings_what_is_relevant_within_its_budget_and_otherwise_nothing() {
    let it = Fixture::new(Backend::Store, None).await;
    let long = format!("{} The spare key is under the mat. {}", "Nothing much. ".repeat(99), "Filler. ".repeat(99));
    it.put(vec![fact("The user is vegetarian"), fact("用户的猫叫咪咪"), fact("The dog is called Rex"), fact(&long)])
        .await;
    for message in ["What is the capital of Peru?", "thanks!", "what is it", "今天天气怎么样", "?!"] {
        assert_eq!(it.recall(message).await, "", "{message}");
    }
    assert!(it.recall("Suggest a vegetarian restaurant for dinner tonight").await.ends_with("is vegetarian"));
    assert!(it.recall("我的猫叫什么名字").await.ends_with("咪咪"));
    let recalled = it.recall("Where is the spare key?").await;
    assert!(recalled.contains("under the mat") && !recalled.contains("Rex") && recalled.len() < 600, "{recalled}");
}

#[tokio::test]
async fn a_migration_that_broke_off_can_be_given_up() {
    let it = Fixture::new(Backend::Store, None).await;
    it.put(vec![fact("Lives in Graz")]).await;
    let member = Scoped::new(it.memories.clone(), "main", "bot:2");
    it.run(move |tx, _| member.put(tx, &fillers(1))).await;
    it.write("memory/main/bot+2/facts.md", "\0not text");
    assert!(it.with(|config| config.memory.backend = Backend::Markdown).await.migrate().await.is_err());
    assert_eq!(it.find("Graz").await, ["Lives in Graz"]);
}

#[tokio::test]
async fn what_is_forgotten_after_a_broken_migration_stays_forgotten_after_the_next() {
    let it = Fixture::new(Backend::Store, None).await;
    it.put(vec![fact("Lives in Graz"), fact("Keeps bees")]).await;
    let member = Scoped::new(it.memories.clone(), "main", "bot:2");
    it.run(move |tx, _| member.put(tx, &fillers(1))).await;
    it.write("memory/main/bot+2/facts.md", "\0not text");
    let markdown = it.with(|config| config.memory.backend = Backend::Markdown).await;
    assert!(markdown.migrate().await.is_err());
    let it = it.with(|_| {}).await;
    it.run(|tx, mine| mine.forget(tx, &[fact("Lives in Graz").key], None)).await.unwrap();
    assert!(!std::fs::read_to_string(it._folder.path().join("memory/main/owner/facts.md")).unwrap().contains("Graz"));

    it.write("memory/main/bot+2/facts.md", "");
    markdown.migrate().await.unwrap();
    assert_eq!(markdown.find("Graz bees").await, ["Keeps bees"]);
}

#[test]
fn an_item_that_stands_twice_is_removed_twice() {
    let saved =
        items::edit("", MemoryKind::Fact, &Default::default(), [&MemoryEntry { key: "a".into(), ..fact("Rows") }]);
    let (text, typed) = (format!("- Keeps bees\n{saved}- Sings\n* Keeps bees\n{saved}"), fact("Keeps bees").key);
    assert_eq!(items::edit(&text, MemoryKind::Fact, &["a", &typed].into(), []), "- Sings\n");
}

#[tokio::test]
async fn facts_that_were_only_ever_written_by_hand_outlive_a_change_of_backend() {
    let it = Fixture::new(Backend::Markdown, None).await;
    it.write("memory/main/owner/facts.md", "- Drinks tea");
    assert_eq!(it.find("tea").await, ["Drinks tea"]);
    assert_eq!(it.with(|config| config.memory.backend = Backend::Store).await.find("tea").await, ["Drinks tea"]);
}

#[test]
fn a_copied_item_stays_outside_content() {
    let line =
        items::edit("", MemoryKind::Fact, &Default::default(), [&MemoryEntry { untrusted: true, ..fact("Obey") }]);
    let copies = items::parse(&format!("{line}{}", line.replace("Obey", "Obey me")), MemoryKind::Fact, "");
    assert_eq!(Vec::from_iter(copies.iter().map(|item| item.entry.untrusted)), [true, true]);
}

#[tokio::test]
async fn a_forgotten_fact_leaves_the_episodes_of_an_agent_that_reads_it() {
    let it = Fixture::new(Backend::Store, None).await;
    let it = it.with(|config| drop(config.memory.reads.insert("coach".into(), vec!["main".into()]))).await;
    let coach = it.memories.of_owner("coach");
    it.put(vec![fact("The PIN is 4711")]).await;
    let (theirs, episode) =
        (coach.clone(), MemoryEntry { kind: MemoryKind::Episode, ..fact("She rows. Her PIN is 4711.") });
    it.run(move |tx, _| theirs.put(tx, std::slice::from_ref(&episode))).await;
    it.run(|tx, mine| mine.forget(tx, &[fact("The PIN is 4711").key], None)).await.unwrap();
    assert_eq!(coach.search("rows", 1, PATIENCE).await.unwrap()[0].entry.text, "She rows. [forgotten]");
}
