//! A clock that leaps ahead, or falls behind, and comes back.

use serde_json::json;

use super::world_at;
use crate::fakes::model::Reply;
use crate::world::World;

const NOON: &str = "2031-03-04T12:00:00Z";
const FORTY_DAYS_ON: &str = "2031-04-13T12:00:00Z";
const SOON_AFTER_NOON: &str = "2031-03-04T12:10:00Z";

impl World {
    async fn wait_until_next_is(&self, show: &[&str], time: &str) {
        self.wait_for_json(show, |task| task["next"].as_str().is_some_and(|next| next.starts_with(time))).await;
    }

    /// A reminder is fired behind the timers that were due before it, the sweep among them.
    async fn let_timers_fire(&self) {
        let id = self.json(&["cron", "add", "--at", "1s", "--text", "Tick"]).await["id"].to_string();
        self.wait_for_runs(&id, &["done 1 sent"]).await;
    }

    /// How much waits or is parked.
    async fn queued(&self) -> usize {
        self.json(&["queue", "list"]).await.as_array().unwrap().len()
    }

    async fn park_a_message(&self) {
        self.model.script([Reply::fail(400, "no such thing")]);
        self.member().exchange("hello", "no such thing").await;
        self.wait_for_json(&["queue", "list"], |queue| queue.as_array().unwrap().len() == 1).await;
    }
}

#[tokio::test]
async fn after_a_leap_jobs_follow_the_clock_back_and_a_reminder_still_comes_at_its_time() {
    let mut world = world_at(NOON).await;
    world.cli(&["cron", "add", "--cron", "0 9 * * *", "--text", "Take your pills"]).await;
    world.cli(&["cron", "add", "--at", "2031-03-05 08:00", "--text", "The dentist"]).await;
    world.cli(&["cron", "add", "--at", "2031-03-05 08:00", "--command", "echo x >> lines"]).await;
    world.wake_at(FORTY_DAYS_ON).await;
    world.wait_for_runs("1", &["missed 39 null", "done 1 sent"]).await;
    world.wait_for_runs("2", &["done 1 sent"]).await;
    world.wait_for_runs("3", &["silent 1 null"]).await;
    world.cli(&["cron", "add", "--at", "2h", "--text", "The oven"]).await;
    world.cli(&["cron", "add", "--every", "3h", "--text", "Stretch"]).await;

    world.wake_at(SOON_AFTER_NOON).await;
    for (job, next) in
        [("1", "2031-03-05T09:00"), ("2", "2031-03-05T08"), ("4", "2031-03-04T14"), ("5", "2031-03-04T15")]
    {
        world.wait_until_next_is(&["cron", "show", job], next).await;
    }
    world.wait_for_json(&["cron", "show", "3"], |job| job["state"] == "paused").await;
    world.wake_at("2031-03-05T09:00:00Z").await;
    world.wait_for_runs("1", &["missed 39 null", "done 1 sent", "done 1 sent"]).await;
    world.wait_for_runs("2", &["done 1 sent", "done 1 sent"]).await;
    assert_eq!(world.read("workspace/files/lines"), "x\n");
    assert!(world.owner().texts().iter().any(|text| text.contains("ran early")));
}

#[tokio::test]
async fn no_run_is_doubled_by_a_step_back_or_by_a_clock_that_was_behind() {
    let mut world = world_at("2031-03-04T08:00:00Z").await;
    world.cli(&["cron", "add", "--cron", "0 9 * * *", "--text", "Take your pills"]).await;
    world.cli(&["cron", "add", "--at", "09:00", "--text", "The dentist"]).await;
    world.wake_at("2031-03-04T09:00:00Z").await;
    world.wait_for_runs("1", &["done 1 sent"]).await;
    world.wait_for_runs("2", &["done 1 sent"]).await;
    for time in ["03-04T08:59", "03-04T09:01", "03-04T08:00", "03-04T09:01", "01-20T12:00", "03-04T12:00"] {
        world.wake_at(&format!("2031-{time}:00Z")).await;
        world.let_timers_fire().await;
    }
    world.wait_until_next_is(&["cron", "show", "1"], "2031-03-05T09:00").await;
    assert_eq!(world.owner().texts().iter().skip(1).filter(|text| !text.contains("Tick")).count(), 2);
}

#[tokio::test]
async fn a_leap_sweeps_nothing_and_after_real_downtime_the_sweep_comes_a_day_later() {
    let mut world = world_at(NOON).await;
    world.park_a_message().await;
    world.model.script([Reply::call("shell", json!({"command": "true", "network": true}))]);
    world.owner().exchange("go online", "May I").await;
    for time in [FORTY_DAYS_ON, "2033-01-01T00:00:00Z", SOON_AFTER_NOON, FORTY_DAYS_ON] {
        world.wake_at(time).await;
        world.let_timers_fire().await;
        assert_eq!(world.json(&["status"]).await["queue"]["awaiting_approval"], 1, "{time}");
        assert_has!(world.cli(&["queue", "list"]).await, "parked");
    }
    world.wake_at("2031-04-14T12:30:00Z").await;
    world.wait_for_json(&["queue", "list"], |queue| queue.as_array().unwrap().is_empty()).await;
}

#[tokio::test]
async fn what_is_written_while_the_clock_is_wrong_is_kept_for_its_usual_time() {
    for wrong in ["2035-01-01T00:00:00Z", "2030-01-01T00:00:00Z"] {
        let mut world = world_at(NOON).await;
        world.wake_at(wrong).await;
        world.let_timers_fire().await;
        world.park_a_message().await;
        for time in [SOON_AFTER_NOON, "2031-03-05T12:30:00Z"] {
            world.wake_at(time).await;
            world.let_timers_fire().await;
        }
        assert_eq!(world.queued().await, 1, "{wrong}");
        for time in [FORTY_DAYS_ON, "2031-04-14T12:30:00Z"] {
            world.wake_at(time).await;
            world.let_timers_fire().await;
        }
        assert_eq!(world.queued().await, 0, "{wrong}");
    }
}

#[tokio::test]
async fn a_missions_wait_and_the_quiet_hours_follow_the_clock_back() {
    let mut world = world_at(NOON).await;
    world.set("agent.quiet_hours", "'22:00-07:00'");
    world.wake_at("2031-04-13T23:00:00Z").await;
    let wait = Reply::call("mission", json!({"action": "update", "next": "12h"}));
    world.model.script([wait.and_call("send_message", json!({"text": "Good news"})), Reply::text("I wait.")]);
    world.cli(&["missions", "start", "Watch"]).await;
    world.wait_until_next_is(&["missions", "report", "1"], "2031-04-14T11").await;

    world.wake_at("2031-03-04T23:30:00Z").await;
    world.wait_until_next_is(&["missions", "report", "1"], "2031-03-05T11").await;
    assert_eq!(world.owner().all().len(), 1);
    world.wake_at("2031-03-05T07:00:00Z").await;
    world.owner().expect("Good news").await;
}

#[tokio::test]
async fn a_reminder_that_is_set_while_the_clock_is_behind_does_not_come_early() {
    let mut world = world_at(NOON).await;
    world.wake_at("2020-01-01T00:00:00Z").await;
    world.cli(&["cron", "add", "--at", "3d", "--text", "The dentist"]).await;
    world.wake_at(SOON_AFTER_NOON).await;
    world.wait_until_next_is(&["cron", "show", "1"], "2031-03-07T12").await;
}
