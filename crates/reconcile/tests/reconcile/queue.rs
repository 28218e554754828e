use std::time::Duration;

use setpoint_reconcile::Queue;
use tokio::time::{Instant, timeout};

/// The next key, and how many milliseconds it took to come. `None` if none comes within a day.
async fn next(queue: &Queue<char>) -> Option<(char, u128)> {
    let began = Instant::now();
    let key = timeout(Duration::from_secs(86_400), queue.next()).await.ok()?;
    Some((key, began.elapsed().as_millis()))
}

#[tokio::test(start_paused = true)]
async fn keys_come_in_order_and_once_each() {
    let queue = Queue::default();
    "abab".chars().for_each(|key| queue.add(key));
    assert_eq!([next(&queue).await, next(&queue).await, next(&queue).await], [Some(('a', 0)), Some(('b', 0)), None]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_added_while_taken_comes_again_once_it_is_done() {
    let queue = Queue::default();
    queue.add('a');
    next(&queue).await;
    queue.add('a');
    assert_eq!(next(&queue).await, None);
    queue.done(&'a');
    assert_eq!(next(&queue).await, Some(('a', 0)));
    queue.done(&'a');
    assert_eq!(next(&queue).await, None);
}

#[tokio::test(start_paused = true)]
async fn the_earliest_wake_up_stands_for_all() {
    let queue = Queue::default();
    [30, 10, 20].into_iter().for_each(|delay| queue.add_after('a', Duration::from_millis(delay)));
    assert_eq!(next(&queue).await, Some(('a', 10)));
    queue.done(&'a');
    queue.add_after('a', Duration::from_millis(10));
    queue.add('a');
    assert_eq!(next(&queue).await, Some(('a', 0)));
    queue.done(&'a');
    queue.add_after('b', Duration::MAX);
    assert_eq!(next(&queue).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_hears_of_a_sooner_wake_up() {
    let queue = Queue::default();
    queue.add_after('a', Duration::from_secs(60));
    let (taken, ()) = tokio::join!(biased; next(&queue), async { queue.add_after('b', Duration::from_millis(7)) });
    assert_eq!(taken, Some(('b', 7)));
}

#[tokio::test(start_paused = true)]
async fn the_back_off_doubles_to_five_minutes_and_success_resets_it() {
    let queue = Queue::default();
    queue.add('a');
    next(&queue).await;
    for failures in 0..40 {
        queue.failed(&'a');
        assert_eq!(next(&queue).await, Some(('a', (5 << failures).min(300_000))));
    }
    queue.done(&'a');
    queue.add('a');
    next(&queue).await;
    queue.failed(&'a');
    assert_eq!(next(&queue).await, Some(('a', 5)));
}
