//! Conversations as people know them: finding a chat, listing what was said, and telling of trouble.

mod chats;
mod checksums;
mod commands;
mod copies;
mod ended;
mod history;
mod notices;
mod quotes;
mod received;
mod restores;
mod stopped;
mod transcript;
mod waiting;

pub use self::chats::{
    known_chat, known_chats, move_chat, origin_of, owners_chat, private_chat, reach_owner, recent_chats, tell_owner,
};
pub use self::checksums::{checksum_prefix, drop_checksums_in_chat, drop_checksums_in_scope};
pub use self::commands::{new_command, retry_command, start_anew_for, stop_command};
pub use self::copies::{Copied, copies_from, copies_in_scope, copy_entries, rewrite_with_copies, unlink_copies_from};
pub use self::ended::{
    Conversation, ConversationsFeature, Digest, cut_ended, digest_of, drop_ended_digests, end_of_conversation,
    resumable,
};
pub use self::history::{SessionInfo, session_info, session_page, sessions_before};
pub use self::notices::Notices;
pub use self::quotes::is_from_trusted_answer;
pub use self::received::{note_received, note_received_from, received_in, without_shown_elsewhere};
pub use self::restores::{Restore, last_restore, mark_restore_resumed, record_restore};
pub use self::stopped::{LEFT_BEHIND, as_shown, carries_stopped, prepend_stopped};
pub use self::transcript::{
    FROM_MEMORY, TranscriptEntry, as_written, entries_after, last_said, own_words, read_entries, without_memory_mark,
};
pub use self::waiting::{Unread, activity, backlog, count_unsent, unread_events};
