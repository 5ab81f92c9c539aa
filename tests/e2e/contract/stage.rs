//! A world with one more account, which is on the platform under test.

use serde_json::Value;

use crate::fakes::platform::{File, Place, Platform, Said, Shown};
use crate::wait;
use crate::world::World;

pub const ACCOUNT: &str = "tested";
pub const OWNER: u32 = 1;
pub const MEMBER: u32 = 2;
pub const STRANGER: u32 = 3;
/// The allowed group. Everyone who writes in it counts as a member.
pub const GROUP: u32 = 1;
pub const REPEAT_MARK: &str = "\n\n(possible repeat)";

pub struct Stage<P: Platform> {
    /// Declared first, so that the daemon is killed before the platform stops.
    pub world: World,
    pub platform: P,
}

/// One person's view of one chat or thread.
pub struct Seat<'a, P> {
    platform: &'a P,
    pub place: Place,
    person: u32,
}

impl<P: Platform> Stage<P> {
    pub fn new() -> Self {
        let stage = Self { world: World::new(), platform: P::start() };
        stage.add_account(ACCOUNT, &stage.platform);
        stage
    }

    pub async fn started() -> Self {
        let mut stage = Self::new();
        stage.start().await;
        stage
    }

    pub fn add_account<Q: Platform>(&self, name: &str, platform: &Q) {
        let (owner, member, group) = (Q::person_id(OWNER), Q::person_id(MEMBER), Q::group_id(GROUP));
        let (config, kind, keys) = (self.world.read("config.toml"), Q::KIND, platform.config());
        let access = format!("owners = [{owner:?}]\nallow_from = [{member:?}]\ngroups = [{group:?}]");
        let access = access + "\npacing = false\njoin_bursts = false";
        self.world.write("config.toml", &format!("{config}\n[channels.{name}]\nkind = {kind:?}\n{keys}\n{access}\n"));
    }

    /// Sets a key of the account.
    pub fn set(&self, key: &str, value: &str) {
        self.world.set(&format!("channels.{ACCOUNT}.{key}"), value);
    }

    pub async fn start(&mut self) {
        self.start_with(&[]).await;
    }

    pub async fn start_with(&mut self, env: &[(&str, &str)]) {
        let (connections, line) = (self.platform.connections(), format!("{ACCOUNT} is connected"));
        let lines = self.world.log().matches(&line).count();
        self.world.launch(env);
        let is_ready = || self.platform.connections() > connections && self.world.log().matches(&line).count() > lines;
        wait::until("the account to connect", is_ready).await;
    }

    pub async fn restart(&mut self) {
        self.world.kill();
        self.start().await;
    }

    /// Waits until `status` counts nothing of this kind in the queue.
    pub async fn until_none(&self, kind: &str) {
        self.world.wait_for_status(|status| status["queue"][kind] == 0).await;
    }

    /// Waits until `status` reports a problem with the account, and returns it.
    pub async fn trouble(&self) -> String {
        let trouble = |status: &Value| {
            let account = status["channels"].as_array()?.iter().find(|account| account["name"] == ACCOUNT)?;
            account["trouble"].as_str().map(str::to_owned)
        };
        trouble(&self.world.wait_for_status(|status| trouble(status).is_some()).await).unwrap()
    }

    pub fn private(&self, person: u32) -> Seat<'_, P> {
        self.at(Place::Private(person), person)
    }

    pub fn at(&self, place: Place, person: u32) -> Seat<'_, P> {
        Seat::new(&self.platform, place, person)
    }
}

impl<P: Platform> Drop for Stage<P> {
    fn drop(&mut self) {
        let breaches = self.platform.breaches();
        if !std::thread::panicking() {
            return assert!(breaches.is_empty(), "{} would have refused: {breaches:#?}", P::KIND);
        }
        eprintln!("--- refused by {}: {breaches:?}", P::KIND);
        for place in [Place::Private(OWNER), Place::Private(MEMBER), Place::Group(GROUP)] {
            self.platform.shown(place).iter().for_each(|shown| eprintln!("{place:?}: {:.300}", shown.text));
        }
    }
}

impl<'a, P: Platform> Seat<'a, P> {
    pub fn new(platform: &'a P, place: Place, person: u32) -> Self {
        Self { platform, place, person }
    }

    /// A message that addresses the bot.
    pub fn message(&self, text: &str) -> Said {
        let mentions_the_bot = !matches!(self.place, Place::Private(_));
        Said { from: self.person, text: text.into(), mentions_the_bot, ..Said::default() }
    }

    pub fn post(&self, said: Said) -> String {
        self.platform.say(self.place, &said)
    }

    pub fn say(&self, text: &str) -> String {
        self.post(self.message(text))
    }

    pub fn send(&self, text: &str, files: Vec<File>) {
        self.post(Said { files, ..self.message(text) });
    }

    /// Waits for a message that holds `words`.
    pub async fn sees(&self, words: &str) -> Shown {
        let find = || self.shown().into_iter().find(|shown| shown.text.contains(words));
        wait::find(&format!("{words:?} in {:?}", self.place), find).await
    }

    pub async fn sees_draft(&self, words: &str) {
        let is_seen = || self.platform.draft(self.place).is_some_and(|draft| draft.contains(words));
        wait::until(&format!("a draft with {words:?}"), is_seen).await;
    }

    pub async fn exchange(&self, text: &str, words: &str) -> Shown {
        self.say(text);
        self.sees(words).await
    }

    pub fn shown(&self) -> Vec<Shown> {
        self.platform.shown(self.place)
    }

    /// The bot's texts. On a platform that cannot avoid repeats, a repeat that is marked as one is left out.
    pub fn texts(&self) -> Vec<String> {
        let mut texts: Vec<_> = self.shown().into_iter().map(|shown| shown.text).collect();
        if !P::NEVER_REPEATS {
            let words = |text: &str| text.trim_end_matches(REPEAT_MARK).to_owned();
            texts.dedup_by(|later, earlier| later.ends_with(REPEAT_MARK) && words(later) == words(earlier));
            texts.iter_mut().for_each(|text| *text = words(text));
        }
        texts
    }

    /// The bot's texts, once all have arrived. Messages leave in order, so this sends a command and waits for its
    /// answer.
    pub async fn settled(&self) -> Vec<String> {
        let is_answer = |text: &String| text.starts_with("You are ");
        let answers = || self.texts().into_iter().filter(is_answer).count();
        let before = answers();
        self.say("/whoami");
        wait::until("the answer to /whoami", || answers() > before).await;
        self.texts().into_iter().filter(|text| !is_answer(text)).collect()
    }
}
