//! What holds on every chat platform. Each test is written once, over [`crate::fakes::platform::Platform`].

mod client;
mod conversation;
mod edits;
mod faults;
pub mod files;
mod hearing;
mod live;
mod particular;
mod parts;
pub mod stage;

/// Runs every test on one platform, in a module of this name.
macro_rules! contract {
    ($name:ident: $platform:ty) => {
        mod $name {
            contract!($platform => conversation:
                a_stranger_pairs_and_is_then_answered,
                every_command_is_answered_without_the_model,
                a_group_is_answered_on_a_mention_or_a_reply,
                only_an_allowed_group_makes_members,
                no_bot_is_answered,
                each_thread_is_a_conversation,
                two_accounts_keep_apart,
                an_approval_has_buttons_that_outlast_a_restart,
                markdown_is_rendered_and_pings_nobody,
                long_replies_arrive_whole
            );
            contract!($platform => hearing:
                it_gets_what_was_said_since_it_spoke,
                a_thread_is_overheard_by_itself,
                it_answers_to_its_names,
                silence_is_never_posted
            );
            contract!($platform => live:
                there_is_a_sign_of_life_and_it_leaves_no_trace,
                a_streamed_reply_ends_as_the_text_once,
                a_running_call_is_shown_and_then_gone,
                a_stopped_draft_is_taken_away,
                a_draft_is_finished_after_a_crash
            );
            contract!($platform => files:
                an_album_is_one_turn_and_stays_in_sight,
                a_burst_is_one_turn,
                a_document_lands_in_its_scope_and_is_read,
                a_voice_message_is_transcribed,
                a_file_that_is_too_large_is_named_with_the_limit,
                a_file_goes_back_under_the_name_that_it_came_with,
                files_and_pictures_go_out
            );
            contract!($platform => edits:
                an_edit_replaces_a_message_that_is_being_answered,
                an_edit_of_a_waiting_message_keeps_its_place_through_a_crash,
                an_edit_of_an_answered_message_is_a_correction_once,
                an_edit_brings_back_a_stopped_message_and_no_file_twice,
                an_edited_command_does_not_run_again
            );
            contract!($platform => parts:
                a_reply_brings_the_file,
                locations_contacts_stickers_and_polls_become_words,
                a_part_that_cannot_be_read_is_named_to_both,
                a_reaction_shows_arrival_where_typing_cannot
            );
            contract!($platform => client:
                #[ignore = "needs the platform's client library: run scripts/real-clients"]
                a_real_client_makes_a_round_trip
            );
            contract!($platform => faults:
                a_dropped_connection_loses_nothing,
                a_repeated_message_is_answered_once,
                a_rate_limit_and_an_outage_keep_the_order,
                what_was_sent_during_downtime_is_answered,
                what_was_answered_since_a_backup_is_not_answered_again,
                a_send_that_was_cut_short_arrives_once,
                a_fast_clock_doubles_no_message,
                kills_under_load_lose_nothing,
                revoked_credentials_stop_that_account_only,
                everything_goes_through_the_proxy
            );
        }
    };
    ($platform:ty => $file:ident: $($(#[$attribute:meta])* $test:ident),*) => {$(
        #[tokio::test]
        $(#[$attribute])*
        async fn $test() {
            super::$file::$test::<$platform>().await;
        }
    )*};
}

contract!(telegram: crate::fakes::telegram::Telegram);
contract!(discord: crate::fakes::discord::Discord);
contract!(slack: crate::fakes::slack::Slack);
contract!(feishu: crate::fakes::feishu::Feishu);
