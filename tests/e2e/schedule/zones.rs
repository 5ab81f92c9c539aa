//! Jobs follow a change of `agent.timezone`.

use super::world_at;

#[tokio::test]
async fn a_reload_moves_repeating_jobs_to_the_new_zone() {
    let world = world_at("2031-03-04T12:00:00Z").await;
    world.cli(&["cron", "add", "--cron", "30 7 * * 1-5", "--text", "Up"]).await;
    world.cli(&["cron", "add", "--every", "2w", "--at", "2031-03-07 09:00", "--text", "Bins"]).await;
    world.set("agent.timezone", "'Asia/Tokyo'");
    world.wait_for_json(&["cron", "show", "1"], |job| job["next"] == "2031-03-05T07:30:00+09:00").await;
    world.wait_for_json(&["cron", "show", "2"], |job| job["next"] == "2031-03-07T09:00:00+09:00").await;
}

#[tokio::test]
async fn an_overdue_job_runs_once_after_a_restart_in_a_new_zone() {
    let mut world = world_at("2031-03-04T12:00:00Z").await;
    world.cli(&["cron", "add", "--cron", "30 7 * * *", "--text", "Up"]).await;
    world.stop().await;
    world.set("agent.timezone", "'America/New_York'");
    // In New York, 07:30 is still to come on this day.
    world.set_clock("2031-03-05T08:00:00Z");
    world.start().await;
    world.wait_for_runs("1", &["done 1 sent"]).await;
    assert_eq!(world.json(&["cron", "show", "1"]).await["next"], "2031-03-06T07:30:00-05:00");
}
