//! Conversations, which become entries of the memory of the person or group that had them.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use durable::{OWNER, Session, Tx};
use ruzstd::decoding::StreamingDecoder;
use serde::Deserialize;
use serde_json::Value;

use super::accounts::Directory;
use super::agents::Agent;
use super::database::{Database, StoredEvent};
use super::report::count;
use super::route::{Audience, Route};
use super::transcript::{Reader, Said};
use super::{Import, database as openclaw, files, marks};
use crate::clock::Millis;
use crate::config::{Config, filled_in};
use crate::control::Admin;
use crate::mask::Mask;
use crate::memory;
use crate::memory::{Indexing, MAX_IMPORTED_BYTES, Memories, MemoryEntry, MemoryKind, Scoped};

/// One transaction takes up to this many entries, or this many bytes. A daemon's next commit waits for it.
const BATCH: (usize, usize) = (250, 256 << 10);
/// Room for a message with a few pictures.
const MAX_EVENT_BYTES: u64 = 32 << 20;
/// A scope that gains fewer entries is indexed when it is next searched.
const INDEX_FROM: usize = 1000;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// A transcript's events. One that is damaged is null.
type Events<'a> = Box<dyn Iterator<Item = Result<Value>> + 'a>;

/// What `sessions.json` has on a session, among much else.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Indexed {
    session_id: Option<String>,
    last_channel: Option<String>,
    last_account_id: Option<String>,
}

/// One agent's conversations on their way in.
struct Intake<'a, 'b> {
    import: &'a mut Import<'b>,
    agent: &'a Agent,
    directory: &'a Directory,
    /// `None` in a dry run.
    memories: Option<&'a Memories>,
    conversations: &'a HashMap<String, Route>,
    mask: &'a Mask,
    batch: BTreeMap<String, Vec<MemoryEntry>>,
    /// Its entries and its bytes.
    size: (usize, usize),
    /// The new messages of each scope, and under `None` those that were left out.
    counts: BTreeMap<Option<String>, usize>,
}

impl Import<'_> {
    pub(super) async fn carry_history(&mut self, agents: &[Agent], directory: &Directory) -> Result<()> {
        let servers = Config::load_tables(self.home, |table| table == "mcp").into_iter();
        let met = self.secrets.iter().flat_map(|secret| filled_in(secret)).map(Into::into);
        let mask = &Mask::new(met.chain(servers.flat_map(|config| config.secrets())));
        let open = |admin: &Admin| {
            Memories::new(self.home, &Config::load_for_memory(self.home)?, admin.store().clone(), Indexing::Here)
        };
        let memories = self.writer().map(open).transpose();
        let Some(memories) = self.report.attempt("conversations", memories) else { return Ok(()) };
        for agent in agents {
            let database = self.from.database(&agent.database_file(), &mut self.report);
            let listed = database.as_ref().map(|database| database.list(openclaw::CONVERSATIONS)).transpose();
            let listed = self.report.attempt(self.from.shown(&agent.database_file()), listed).flatten();
            let conversations =
                &HashMap::from_iter(listed.into_iter().flatten().map(|[id, channel, account, kind, peer]| {
                    (id, Route::parse(&channel, &account, &format!("{kind}:{peer}")))
                }));
            let ((batch, size, counts), memories) = (Default::default(), memories.as_ref());
            let intake = Intake { import: self, agent, directory, memories, conversations, mask, batch, size, counts };
            if let Err(error) = intake.run(database.as_ref()).await {
                self.report.leave(format!("{}'s conversations", agent.id), memory::refusal(error)?);
            }
        }
        Ok(())
    }
}

impl Intake<'_, '_> {
    async fn run(mut self, database: Option<&Database>) -> Result<()> {
        if let Some(memory) = self.memory(OWNER) {
            self.import.look_up(move |tx| memory.require(tx)).await?;
        }
        if let Some(database) = database {
            self.read_database(database).await?;
        }
        self.read_files().await?;
        self.store().await?;
        let whose = if self.agent.is_main() { String::new() } else { format!("{}'s ", self.agent.name) };
        for (scope, number) in std::mem::take(&mut self.counts) {
            let Some(scope) = scope else {
                let why = "it is not recorded whose they are, or their account is not here";
                self.import
                    .report
                    .leave(format!("{whose}conversations"), format!("{}: {why}", count(number, "message")));
                continue;
            };
            self.import.report.carry(format!("{whose}conversations of {scope}"), count(number, "message"));
            if let Some(memory) = self.memory(&scope).filter(|_| number >= INDEX_FROM)
                && let Some(why) = memory.catch_up(|_, _| {}).await?
            {
                self.import.report.leave("search by meaning", format!("it will follow later: {why:#}"));
            }
        }
        Ok(())
    }

    fn memory(&self, scope: &str) -> Option<Scoped> {
        let session = Session { agent: self.agent.name.clone(), scope: scope.into(), ..Session::default() };
        self.memories.map(|memories| memories.of(&session))
    }

    async fn read_database(&mut self, database: &Database) -> Result<()> {
        let (file, report) = (self.import.from.shown(&self.agent.database_file()), &mut self.import.report);
        let cold = report.attempt(&file, database.list(openclaw::COLD_SESSIONS)).unwrap_or_default().len();
        if cold > 0 {
            let why = "in cold storage; opening one in OpenClaw brings it back for the next import";
            report.leave(&file, format!("{} {why}", count(cold, "conversation")));
        }
        for [id, key, channel, account] in report.attempt(&file, database.list(openclaw::SESSIONS)).unwrap_or_default()
        {
            let events = database.events(&id).map(|events| Box::new(events.map(|event| event.map(unpack))) as Events);
            self.read(&file, &id, Audience::of(&key, &channel, &account), events).await?;
        }
        Ok(())
    }

    /// Those too that `/new` has set aside, but not those that were deleted.
    async fn read_files(&mut self) -> Result<()> {
        let (from, report, folder) = (self.import.from, &mut self.import.report, self.agent.folder.join("sessions"));
        let index = folder.join("sessions.json");
        let index = report.attempt(from.shown(&index), read_index(&index)).unwrap_or_default();
        for (name, path) in from.listing(&folder, report) {
            let Some((stem, ending)) = name.split_once(".jsonl") else { continue };
            if stem.contains('.') || !(ending.is_empty() || ending.starts_with(".reset")) {
                continue;
            }
            let id = stem.split("-topic-").next().unwrap_or(stem);
            let audience = index.get(id).map_or(Audience::Unknown, |(key, session)| {
                let [channel, account] = [&session.last_channel, &session.last_account_id].map(|it| it.as_deref());
                Audience::of(key, channel.unwrap_or_default(), account.unwrap_or_default())
            });
            self.read(&from.shown(&path), id, audience, lines(&path)).await?;
        }
        Ok(())
    }

    /// The ledger has the time of a transcript's last message for each scope. So a later run takes up what was said
    /// since, and what has got another scope, but nothing that was forgotten.
    async fn read(&mut self, file: &str, id: &str, audience: Audience, events: Result<Events<'_>>) -> Result<()> {
        let Some(events) = self.import.report.attempt(file, events).filter(|_| audience != Audience::Nobody) else {
            return Ok(());
        };
        let mut reader = Reader::new(self.directory, self.conversations, audience);
        let (mut latest, mut damaged) = (HashMap::<String, Millis>::new(), 0);
        let mut events = events.fuse();
        let mut is_at_end = false;
        while !is_at_end {
            let event = events.next().and_then(|event| self.import.report.attempt(file, event));
            is_at_end = event.is_none();
            damaged += usize::from(event.as_ref().is_some_and(Value::is_null));
            for said in reader.read(event.unwrap_or_default()) {
                let entry = format!("said:{}:{id}:{}", self.agent.name, said.scope.as_deref().unwrap_or_default());
                if self.import.ledger.get(&entry).is_none_or(|mark| said.at > *mark) {
                    if said.scope.is_some() {
                        latest.entry(entry).and_modify(|at| *at = said.at.max(*at)).or_insert(said.at);
                    }
                    self.add(id, said);
                }
            }
            if self.size.0 >= BATCH.0 || self.size.1 >= BATCH.1 {
                self.store().await?;
            }
        }
        if damaged > 0 {
            self.import.report.leave(file, format!("{} in the session {id}", count(damaged, "damaged line")));
        }
        self.import.unsaved.extend(latest);
        Ok(())
    }

    fn add(&mut self, session: &str, Said { scope, text, at, untrusted }: Said) {
        *self.counts.entry(scope.clone()).or_default() += 1;
        let Some(scope) = scope else { return };
        let masked = self.mask.apply(text);
        let mut rest = masked.as_str();
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(MAX_IMPORTED_BYTES));
            rest = after;
            let Ok(text) = memory::clean(piece, MAX_IMPORTED_BYTES) else { continue };
            self.size = (self.size.0 + 1, self.size.1 + text.len());
            let entry = memory::new_entry(MemoryKind::Imported, text, format!("openclaw:{session}"), at);
            self.batch.entry(scope.clone()).or_default().push(MemoryEntry {
                key: key_by_time(&entry),
                untrusted,
                ..entry
            });
        }
    }

    async fn store(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch).into_iter();
        let batch = Vec::from_iter(batch.filter_map(|(scope, entries)| Some((self.memory(&scope)?, entries))));
        let (marks, began) = (std::mem::take(&mut self.import.unsaved), Instant::now());
        self.size = (0, 0);
        let Some(admin) = self.import.writer() else { return Ok(()) };
        let write = move |tx: &mut Tx| {
            batch.iter().try_for_each(|(memory, entries)| memory.import(tx, entries).map(drop))?;
            marks.iter().try_for_each(|(key, mark)| marks::note_import(tx, key, *mark))
        };
        admin.transact(write).await?;
        // SQLite keeps no queue of writers, so a daemon gets its turn only if we leave gaps.
        if self.import.is_served {
            tokio::time::sleep(began.elapsed()).await;
        }
        Ok(())
    }
}

/// Its key behind its time, in steps of about four minutes, so that a batch's keys lie together in the store's index.
/// Bare hashes would each rewrite a page of it, once it is large.
fn key_by_time(entry: &MemoryEntry) -> String {
    format!("{:x}{}", entry.at >> 18, entry.key)
}

/// By a session's id, its key and its entry.
fn read_index(path: &Path) -> Result<HashMap<String, (String, Indexed)>> {
    let Some(mut file) = files::open(path)?.map(BufReader::new) else { return Ok(HashMap::new()) };
    if file.fill_buf()?.starts_with(BOM) {
        file.consume(BOM.len());
    }
    let index: HashMap<String, Indexed> = serde_json::from_reader(file).context("it is damaged")?;
    Ok(index.into_iter().filter_map(|(key, entry)| Some((entry.session_id.clone()?, (key, entry)))).collect())
}

fn parse(line: &[u8]) -> Value {
    serde_json::from_slice(line.strip_prefix(BOM).unwrap_or(line)).map_or(Value::Null, Value::Object)
}

fn unpack(StoredEvent { is_compressed, bytes, .. }: StoredEvent) -> Value {
    if !is_compressed {
        return parse(&bytes);
    }
    let mut line = Vec::new();
    let decoder = StreamingDecoder::new(Box::new(Cursor::new(bytes)) as Box<dyn Read>);
    let is_read = decoder.is_ok_and(|decoder| decoder.take(MAX_EVENT_BYTES).read_to_end(&mut line).is_ok());
    if is_read { parse(&line) } else { Value::Null }
}

fn lines(path: &Path) -> Result<Events<'static>> {
    let mut file: Box<dyn Read> = Box::new(files::open(path)?.context("it is a link to nothing")?);
    if path.extension().is_some_and(|ending| ending == "zst") {
        file = Box::new(StreamingDecoder::new(file).context("it is damaged")?);
    }
    let (mut file, mut line) = (BufReader::new(file), Vec::new());
    let mut next = move || loop {
        line.clear();
        match file.by_ref().take(MAX_EVENT_BYTES).read_until(b'\n', &mut line)? as u64 {
            0 => return Ok(None),
            MAX_EVENT_BYTES if !line.ends_with(b"\n") => {
                return Ok(file.skip_until(b'\n').map(|_| Some(Value::Null))?);
            }
            _ if line.trim_ascii().is_empty() => {}
            _ => return Ok(Some(parse(&line))),
        }
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}
