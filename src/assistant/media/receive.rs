//! One file, from the platform's reference to words for the model.

use std::io;
use std::time::Duration;

use channels::{Attachment, Error, Files, Purpose};
use durable::{Delivery, Enclosed, InputId, Session, SessionKind, Turn, Waiting};
use futures_util::TryStreamExt;
use providers::{Completion, Failure};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;
use tools::{Disk, Import, MAX_RECEIVED_BYTES, Output, reader};

use super::{DOCUMENTS_PER_TURN, size};
use crate::assistant::Engine;
use crate::assistant::gather::PromptPlan;
use crate::assistant::presence::Presence;
use crate::assistant::step::commit::{Outcome, Received};
use crate::assistant::step::loading::Step;
use crate::clock;
use crate::stored_files::StoredFiles;

/// This holds whatever the platform allows.
const MAX_FILE_BYTES: u64 = 100_000_000;
/// OpenAI's limit, and Groq's.
const MAX_AUDIO_BYTES: u64 = 25_000_000;
const AUDIO_ENDINGS: [&str; 9] = [".flac", ".m4a", ".mp3", ".mpga", ".oga", ".ogg", ".opus", ".wav", ".weba"];
/// About four minutes of trying, for which the conversation waits.
const MAX_FAILURES: u32 = 24;

/// The inputs that the model may not have yet, by id.
pub fn outstanding(step: &Step) -> Vec<(InputId, Enclosed)> {
    let is_incomplete =
        |it: &&Waiting| !it.enclosed.unfetched.is_empty() || clock::is_soon(it.enclosed.held_until, step.at);
    step.inputs.iter().filter(is_incomplete).map(|it| (it.id, it.enclosed.clone())).collect()
}

/// `None` if the step's messages are complete. The completions are calls to charge for.
pub async fn receive(
    engine: &Engine,
    step: &Step,
    plan: &PromptPlan,
    turn: &Turn,
    mut inputs: Vec<(InputId, Enclosed)>,
    stop: &CancellationToken,
) -> Option<(Outcome, Vec<Completion>)> {
    inputs.retain(|(id, _)| plan.new_inputs.iter().any(|pending| pending.input == Some(*id)));
    let held_until = inputs.iter().map(|(_, enclosed)| enclosed.held_until).max()?;
    let next = inputs.into_iter().find_map(|(id, enclosed)| Some((id, enclosed.unfetched.into_iter().next()?)));
    let Some((input, (path, file))) = next else {
        return Some((Outcome::Postpone { delay: held_until - clock::now() }, Vec::new()));
    };
    let job = Job { engine, session: &step.session, turn, path, file };
    let presence = Presence::new(engine, &step.session, turn.reply_to.as_ref());
    // Boxed, because it is rare and would add to the size of every running step.
    let outcome = tokio::select! {
        biased;
        () = stop.cancelled() => Err(Setback::Lasting("it was stopped".into())),
        outcome = Box::pin(job.run()) => outcome,
        never = presence.writing() => match never {},
    };
    let (received, calls) = match outcome {
        Ok(done) => done,
        Err(Setback::Passing(why, pause)) if step.failures < MAX_FAILURES => {
            tracing::warn!("could not take in a file, and will try again: {why}");
            let delay = pause.map_or(0, clock::millis).max(clock::backoff(step.failures));
            return Some((Outcome::Wait { delay, stream_broke: false, notice: None }, Vec::new()));
        }
        Err(Setback::Passing(why, _) | Setback::Lasting(why)) => (job.give_up(&why), Vec::new()),
    };
    let (content, limit) = (engine.mask(received.content), engine.budget(&step.session).input() / DOCUMENTS_PER_TURN);
    Some((Outcome::Received(Box::new(Received { input, content, limit, ..received })), calls))
}

/// The text completes "I could not take in NAME: …".
enum Setback {
    Passing(String, Option<Duration>),
    Lasting(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error {
            Error::RateLimited(pause) => Self::Passing(error.to_string(), Some(pause)),
            Error::Unavailable(why) | Error::Uncertain(why) => Self::Passing(why, None),
            _ => Self::Lasting(error.to_string()),
        }
    }
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self::Lasting(format!("it could not be saved: {error}"))
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        let why = format!("it could not be transcribed. {failure}");
        if let Failure::Unavailable { retry_after, .. } = failure {
            Self::Passing(why, retry_after)
        } else {
            Self::Lasting(why)
        }
    }
}

struct Job<'a> {
    engine: &'a Engine,
    session: &'a Session,
    turn: &'a Turn,
    path: String,
    file: Attachment,
}

type Done = (Received, Vec<Completion>);

impl Job<'_> {
    async fn run(&self) -> Result<Done, Setback> {
        let import = Import::new(&self.path, &self.engine.caller(self.session, &self.turn.sender));
        let (mut saved, bytes) = match self.download(&import).await {
            Ok(saved) => saved,
            Err(setback) => return import.discard().await.map_err(Setback::from).and(Err(setback)),
        };
        // Its folder keeps it untrusted even without the mark.
        import.mark_untrusted().await.unwrap_or_else(|error| tracing::warn!("could not mark a received file: {error}"));
        let start = read(&mut saved, 16).await?;
        let name = self.file.name.to_ascii_lowercase();
        let is_picture = reader::is_picture(&start);
        if !is_picture && (self.file.is_voice || AUDIO_ENDINGS.iter().any(|ending| name.ends_with(ending))) {
            return self.listen_to(saved, bytes).await;
        }
        saved.rewind().await?;
        let received = match reader::read_file(saved, reader::Request::default()).await {
            Ok(reading) => {
                let Output { text, mut pictures, .. } = reading.into();
                pictures.iter_mut().for_each(|picture| picture.file = Some((self.path.clone(), bytes as usize)));
                let (what, remark) = if is_picture { ("A picture", "") } else { ("A file", " Its text follows.") };
                let received = self.saved(what, bytes, remark, text);
                Received { untrusted: received.untrusted || !pictures.is_empty(), pictures, ..received }
            }
            Err(why) if is_picture => self.kept_unread("A picture", bytes, why.trim_end_matches('.')),
            Err(why) => self.saved("A file", bytes, &format!(" Its text is not shown: {why}"), String::new()),
        };
        Ok((received, Vec::new()))
    }

    async fn download(&self, import: &Import) -> Result<(File, u64), Setback> {
        let channel = self.engine.channel(&self.session.account);
        // A terminal may have closed since it sent the file.
        let stored = (self.session.kind == SessionKind::Terminal).then(|| StoredFiles(self.engine.store.clone()));
        let files = stored.as_ref().map(|it| it as &dyn Files).or_else(|| channel.as_ref()?.files());
        let files = files.ok_or_else(|| Setback::Lasting("its channel is no longer set up".into()))?;
        let limit = files.limits().download.min(MAX_FILE_BYTES);
        let (mut saved, used) = import.create().await?;
        let check = |bytes: u64| match bytes {
            _ if bytes > limit => Err(Setback::Lasting(format!("it is over this chat's limit of {}", size(limit)))),
            _ if used + bytes > MAX_RECEIVED_BYTES => Err(Setback::Lasting(format!(
                "the folder `received` is at its limit of {}, so have some of it deleted",
                size(MAX_RECEIVED_BYTES)
            ))),
            _ => Ok(()),
        };
        check(self.file.size.unwrap_or(0))?;
        Disk::of(&saved)?.expect_room(self.file.size.unwrap_or(0))?;
        let (mut download, mut bytes) = (files.fetch(&self.file).await?, 0);
        while let Some(piece) = download.try_next().await? {
            bytes += piece.len() as u64;
            check(bytes)?;
            Disk::of(&saved)?.expect_room(piece.len() as u64)?;
            saved.write_all(&piece).await?;
        }
        saved.flush().await?;
        saved.sync_all().await?;
        Ok((saved, bytes))
    }

    async fn listen_to(&self, mut saved: File, bytes: u64) -> Result<Done, Setback> {
        let (models, what) = (self.transcribers(), if self.file.is_voice { "A voice message" } else { "A recording" });
        if models.is_empty() {
            let why = "nothing is set up to transcribe speech. My owner can add a provider such as OpenAI or Groq, or \
                       set `transcription_model` in `[agent]`";
            return Ok((self.kept_unread(what, bytes, why), Vec::new()));
        } else if bytes > MAX_AUDIO_BYTES {
            let why = format!("it is over {}, the most that can be transcribed", size(MAX_AUDIO_BYTES));
            return Ok((self.kept_unread(what, bytes, &why), Vec::new()));
        }
        let _reserved = self.engine.media.reserve(2 * bytes as usize).await;
        let audio = read(&mut saved, bytes).await?;
        // Services know Ogg by this one of its endings.
        let name = if audio.starts_with(b"OggS") { "speech.ogg" } else { &self.file.name };
        let completion = self.engine.router.transcribe(&models, name, &audio).await?;
        let words = completion.reply.text.trim().to_owned();
        let remark = if words.is_empty() { " No words were heard in it." } else { " Its transcript follows." };
        Ok((Received { untrusted: !self.file.is_voice, ..self.saved(what, bytes, remark, words) }, vec![completion]))
    }

    /// Those of the providers that hear this conversation anyway come first.
    fn transcribers(&self) -> Vec<String> {
        let (engine, agent) = (self.engine, self.engine.agents.get(&self.session.agent));
        let mut models = match &engine.config.agent.transcription_model {
            Some(model) => return vec![model.clone()],
            None => Vec::from_iter(engine.router.transcribers()),
        };
        let is_foreign =
            |model: &String| !agent.models.iter().any(|own| own.split('/').next() == model.split('/').next());
        models.retain(|model| !agent.has_own_model() || !is_foreign(model));
        models.sort_by_key(is_foreign);
        models
    }

    /// Anyone may have written what a file holds, so that is untrusted text.
    fn saved(&self, what: &str, bytes: u64, remark: &str, content: String) -> Received {
        let note = format!("{what} of {}, saved as \"{}\".{remark}", size(bytes), self.path);
        Received { note, untrusted: !content.is_empty(), content, ..Received::default() }
    }

    fn kept_unread(&self, what: &str, bytes: u64, why: &str) -> Received {
        let remark = format!(" You cannot read it, and its sender has been told: {why}.");
        Received { complaint: self.give_up(why).complaint, ..self.saved(what, bytes, &remark, String::new()) }
    }

    fn give_up(&self, why: &str) -> Received {
        let (name, why) = (&self.file.name, self.engine.mask(why.trim_end_matches('.').to_owned()));
        let complaint = Delivery::new(Purpose::Notice, format!("I could not take in `{name}`: {why}."));
        Received {
            note: format!("\"{name}\" came with this, but you cannot read it, and its sender has been told: {why}."),
            complaint: Some(complaint.replying_to(self.turn.reply_to.clone())),
            ..Received::default()
        }
    }
}

/// From its start.
async fn read(file: &mut File, bytes: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(bytes as usize);
    file.rewind().await?;
    file.take(bytes).read_to_end(&mut content).await.map(|_| content)
}
