use durable::{MAX_CRASHES, Sent};

use super::*;
use crate::queue;
use crate::queue::QueueId;

#[tokio::test]
async fn a_message_that_is_cut_short_again_and_again_is_parked_and_its_chat_told() {
    let mut store = fresh_store().await;
    store.post("a", "one").await;
    for _ in 0..MAX_CRASHES {
        store.due("one").await;
        store = store.crash().await;
    }
    store.settle(&store.due("could not be delivered").await, Sent::Whole { gap: 0 }).await;
    store.due("a message of mine aside").await;
}

#[tokio::test]
async fn a_refused_message_is_parked_the_owner_told_and_a_retry_goes_last() {
    let store = fresh_store().await;
    store.post("a", "one").await;
    store.settle(&store.due("one").await, Sent::Never { cause: "blocked".into() }).await;
    assert_eq!(store.queue().await, ["d1 parked", "d2 waiting"]);
    store.run(|tx| queue::retry_item(tx, QueueId::Delivery(DeliveryId(1)))).await;
    store.settle(&store.due("blocked").await, Sent::Whole { gap: 0 }).await;
    store.due("one").await;
}
