//! Ends the plugins' time slices. It rests while no plugin is called, so that an idle router sleeps.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

/// A plugin may compute this long before it has to let other tasks run, and its deadline is checked.
const TIME_SLICE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Ticker {
    calls: AtomicUsize,
    is_ticking: AtomicBool,
    thread: OnceLock<Thread>,
}

/// The slices go on for as long as one of these exists.
pub(super) struct Ticking<'a>(&'a Ticker);

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Arc<Self>> {
        let ticker = Arc::new(Self::default());
        let weak = Arc::downgrade(&ticker);
        let spawned =
            thread::Builder::new().name("time-slices".into()).spawn(move || tick(&weak, &engine))?;
        ticker.thread.get_or_init(|| spawned.thread().clone());
        Ok(ticker)
    }

    pub(super) fn during_call(&self) -> Ticking<'_> {
        self.calls.fetch_add(1, SeqCst);
        if !self.is_ticking.load(SeqCst) && !self.is_ticking.swap(true, SeqCst) {
            self.wake();
        }
        Ticking(self)
    }

    /// The flag is cleared before the calls are counted, so a call that begins now is either counted or wakes.
    fn may_rest(&self) -> bool {
        self.is_ticking.store(false, SeqCst);
        self.calls.load(SeqCst) == 0
    }

    fn wake(&self) {
        self.thread.get().into_iter().for_each(Thread::unpark);
    }
}

fn tick(ticker: &Weak<Ticker>, engine: &Engine) {
    while let Some(may_rest) = ticker.upgrade().map(|ticker| ticker.may_rest()) {
        if may_rest {
            thread::park();
        }
        thread::sleep(TIME_SLICE);
        engine.increment_epoch();
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.wake();
    }
}
