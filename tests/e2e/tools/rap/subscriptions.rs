use super::*;

const OPEN_TO_MEMBERS: (&str, &str) = ("policy.member", "{ rap__ci__watch = 'free' }");

async fn subscribe(world: &World, rap: &FakeRap, chat: &Chat) -> Invocation {
    let call = invoke(world, rap, chat, "watch").await;
    assert_eq!(call.subscribed().await, Some(200));
    assert_has!(result(world, chat).await, "until you cancel subscription");
    call
}

fn last_event(text: &str) -> Value {
    json!({"type": "subscription_event", "text": text, "final": true})
}

#[tokio::test]
async fn events_are_told_apart_by_their_key_and_never_by_their_content() {
    let (mut world, rap) = with_server(&[]).await;
    let owner = world.owner();
    let watch = subscribe(&world, &rap, &owner).await;
    for key in [None, None, Some("a"), Some("b")] {
        assert_eq!(watch.event("ping", key).await, Some(200));
        assert_has!(result(&world, &owner).await, "[Call 1 to rap__ci__watch has a new event.");
    }
    world.stop().await;
    world.start().await;
    assert_eq!((watch.event("ping", Some("a")).await, watch.subscribed().await), (Some(200), Some(200)));
    assert_has!(owner.ask("/status").await, "rap__ci__watch sends events");

    for _ in 0..2 {
        assert_eq!(watch.post(last_event("bye"), Some("c")).await, Some(200));
    }
    owner.expect("its last event").await;
    assert_eq!(watch.event("ping", None).await, Some(410));
    assert_quiet(&owner).await;
    assert_eq!((times_told(&world, "ping"), times_told(&world, "bye")), (4, 1));
}

#[tokio::test]
async fn the_model_stop_and_new_each_end_a_subscription() {
    let (world, rap) = with_server(&[FREE, OPEN_TO_MEMBERS]).await;
    let owner = world.owner();
    let first = subscribe(&world, &rap, &owner).await;
    let cancel = async |chat, id| call(&world, chat, "cancel_subscription", json!({"tool_call_id": id})).await;
    let member = world.member();
    assert_has!(cancel(&member, "1").await, "This chat has: none");
    assert_has!(cancel(&owner, "sub_abc").await, "This chat has: 1 (rap__ci__watch)");
    assert_has!(cancel(&owner, "1").await, "is cancelled");
    rap.expect_cancellation(&first).await;
    assert_eq!(first.event("ping", None).await, Some(410));

    for (command, answer, refusal) in [("/stop", "Stopped", 410), ("/new", "fresh", 404)] {
        let watch = subscribe(&world, &rap, &owner).await;
        owner.exchange(command, "no longer get events from rap__ci__watch").await;
        owner.expect(answer).await;
        rap.expect_cancellation(&watch).await;
        assert_eq!(watch.event("ping", None).await, Some(refusal));
    }
}

#[tokio::test]
async fn a_burst_loses_no_event_through_a_restart_and_the_person_is_still_heard() {
    let (mut world, rap) = with_server(&[]).await;
    let (owner, gate) = (world.owner(), Gate::default());
    let watch = subscribe(&world, &rap, &owner).await;
    world.model.script([Reply::text("Seen.").held(&gate)]);
    for number in 0..210 {
        assert_eq!(watch.event(&format!("ping {number}."), None).await, Some(200), "{number}");
    }
    owner.say("still there?");
    gate.open();
    while !owner.next().await.text.ends_with("still there?") {}
    world.restart().await;
    wait::until("the last event", || world.model.requests().last().unwrap().mentions("ping 209.")).await;
    assert_eq!(times_told(&world, "ping"), 210);
    assert!(world.model.request_count() < 20);
}

#[tokio::test]
async fn events_leave_the_last_of_the_days_tokens_to_people() {
    let (world, rap) = with_server(&[]).await;
    let owner = world.owner();
    let watch = subscribe(&world, &rap, &owner).await;
    world.model.script([Reply::text("Noted").using(15_000_000, 1)]);
    assert_eq!(watch.event("one", None).await, Some(200));
    owner.expect("Noted").await;
    assert_eq!(watch.event("two", None).await, Some(503));
    owner.expect("limits.daily_tokens").await;
    assert_quiet(&owner).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_large_callback_is_not_parsed_on_the_thread_that_serves_everyone() {
    let (world, rap) = with_server(&[]).await;
    let watch = subscribe(&world, &rap, &world.owner()).await;
    let pid = world.pid().as_raw_nonzero();
    let user_time = |of: &String| -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{of}/stat")).unwrap();
        stat.rsplit(") ").next().unwrap().split(' ').nth(11).unwrap().parse().unwrap()
    };
    let times = || [format!("{pid}/task/{pid}"), pid.to_string()].each_ref().map(user_time);
    let before = times();
    assert_eq!(watch.post(json!({"type": "view_update", "state": vec![0; 1 << 20]}), None).await, Some(200));
    let [main, all] = [0, 1].map(|which| times()[which] - before[which]);
    assert!(main <= all / 2 + 2, "{main} of {all} ticks");
}

#[tokio::test]
async fn a_subscription_ends_with_the_one_off_request_that_made_it() {
    let (world, rap) = with_server(&[]).await;
    world.owner().ask("/whoami").await;
    world.model.script([Reply::call("rap__ci__watch", json!({}))]);
    let request = world.pair("program").await.request(reqwest::Method::POST, "/v1/chat/completions");
    let answer = request.json(&json!({"messages": [{"role": "user", "content": "Watch it"}]})).send();
    let (answer, subscribed) = tokio::join!(answer, async { rap.invocation(1).await.subscribed().await });
    assert_eq!((answer.unwrap().status().as_u16(), subscribed), (200, Some(200)));
    world.owner().expect("no longer get events from rap__ci__watch").await;
    let watch = rap.invocation(1).await;
    rap.expect_cancellation(&watch).await;
    assert_eq!(watch.event("ping", None).await, Some(404));
}

#[tokio::test]
async fn an_event_has_its_subscribers_rights_and_ends_with_them() {
    let (mut world, rap) = with_server(&[OPEN_TO_MEMBERS]).await;
    let member = world.member();
    let watch = subscribe(&world, &rap, &member).await;
    world.model.script([Reply::call("rap__ci__build", json!({}))]);
    watch.event("now build", None).await;
    assert_has!(result(&world, &member).await, "There is no tool");

    world.stop().await;
    world.set("channels.telegram.allow_from", "[]");
    world.start().await;
    rap.expect_cancellation(&watch).await;
    assert_eq!(watch.event("ping", None).await, Some(410));
}
