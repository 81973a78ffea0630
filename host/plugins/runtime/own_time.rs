//! Limits a call by its own time: what it computes and what it sleeps, but not its wait for a core.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// A call gives way after two ticks of the engine at most. If its first turn took longer, it was waiting.
const LONGEST_TURN: Duration = Duration::from_millis(20);

/// Notes when a call was ready to go on, which may be long before it gets its turn.
struct Alarm {
    task: Waker,
    rang_at: Mutex<Option<Instant>>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rang_at.lock().get_or_insert_with(Instant::now);
        self.task.wake_by_ref();
    }
}

/// Returns `None` if the call has used up its time. A pause does not count if it begins while `is_excused` holds.
pub(super) async fn within_own_time<T>(
    limit: Duration,
    is_excused: &AtomicBool,
    mut call: Pin<&mut impl Future<Output = T>>,
) -> Option<T> {
    let begun = Instant::now();
    // Nearly every call ends in its first turn, which therefore needs no timer and no system call.
    if let Poll::Ready(result) = call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return Some(result);
    }
    // The rest is boxed so that it does not add to the size of every call.
    Box::pin(later_turns(limit, is_excused, call, begun.elapsed().min(LONGEST_TURN))).await
}

async fn later_turns<T>(
    limit: Duration,
    is_excused: &AtomicBool,
    mut call: Pin<&mut impl Future<Output = T>>,
    mut used: Duration,
) -> Option<T> {
    tokio::task::yield_now().await;
    let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let alarm = Arc::new(Alarm { task, rang_at: Mutex::default() });
    while used < limit {
        let (result, computed) = take_turn(call.as_mut(), &alarm);
        if let Poll::Ready(result) = result {
            return Some(result);
        }
        used += computed;
        let paused_at = Instant::now();
        let rung = poll_fn(|_| alarm.rang_at.lock().take().map_or(Poll::Pending, Poll::Ready));
        if is_excused.load(Ordering::Relaxed) {
            rung.await;
            continue;
        }
        let rang_at = tokio::time::timeout(limit.saturating_sub(used), rung).await.ok()?;
        used += rang_at.saturating_duration_since(paused_at);
        tokio::task::yield_now().await;
    }
    None
}

/// Returns how long this thread has had a core. It takes a system call.
pub(crate) fn time_on_this_thread() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn take_turn<T>(call: Pin<&mut impl Future<Output = T>>, alarm: &Arc<Alarm>) -> (Poll<T>, Duration) {
    let before = time_on_this_thread();
    let result = call.poll(&mut Context::from_waker(&alarm.clone().into()));
    (result, time_on_this_thread().saturating_sub(before))
}
