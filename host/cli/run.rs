use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use crate::http::Listener;
use crate::supervisor::{Handle, Supervisor};

pub(super) async fn run(file: &Path) -> Result<()> {
    run_beside(file, async |_, _| std::future::pending().await).await
}

/// Runs the router until it is told to stop. `companion` runs beside it, and gets the router and its URL.
pub(super) async fn run_beside(
    file: &Path,
    companion: impl AsyncFnOnce(Handle, String) -> Result<()>,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // A write past a file size limit then fails like one to a full disk, and is retried.
    let _file_too_large = signal(SignalKind::from_raw(SIGXFSZ))?;
    let routing = RoutingThreads::start()?;
    let supervisor = Supervisor::new(file, routing.handle.clone()).await?;
    let handle = supervisor.handle.clone();
    let listener = Listener::bind(&handle.snapshot().config.server).await?;
    let url = listener.local_url()?;
    info!("feedweir {} is listening at {url}", env!("CARGO_PKG_VERSION"));

    let stop = CancellationToken::new();
    let supervising = tokio::spawn(supervisor.run(stop.clone()));
    let serving = tokio::spawn(listener.serve(handle.clone(), stop.clone()));
    let _announcing = AbortOnDropHandle::new(tokio::spawn(tell_systemd_when_ready(handle.clone())));
    let mut companion_result = Ok(());
    let asked_to_stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            result = companion(handle.clone(), url) => companion_result = result,
            () = stop.cancelled() => {}
        }
        info!("stopping");
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
    };
    // Whichever of the three ends first, the others follow.
    async fn then_stop<T>(work: impl Future<Output = T>, stop: &CancellationToken) -> T {
        let _guard = stop.drop_guard_ref();
        work.await
    }
    let asked_to_stop = then_stop(asked_to_stop, &stop);
    let ((), supervised, served) =
        tokio::join!(asked_to_stop, then_stop(supervising, &stop), then_stop(serving, &stop));
    let save =
        async { tokio::join!(handle.journal.end_disclosures(), handle.visits.save(&handle.journal, 0)) };
    let _ = tokio::time::timeout(SAVE_WITHIN, save).await;
    handle.end_backup_log().await;
    handle.journal.close().await?;
    supervised?;
    served??;
    companion_result
}

/// Outside a unit of systemd's, there is no one to tell.
async fn tell_systemd_when_ready(router: Handle) {
    router.wait_until_ready().await;
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!("systemd cannot be told that feedweir is ready: {error}");
    }
}

/// A journal that is down must not keep the router from stopping.
const SAVE_WITHIN: Duration = Duration::from_secs(1);
/// The signal has this number on Linux, macOS and the BSDs.
const SIGXFSZ: i32 = 25;

/// The routes run on these threads. Dropping them does not wait for a plugin that is still running.
struct RoutingThreads {
    runtime: Option<tokio::runtime::Runtime>,
    handle: tokio::runtime::Handle,
}

impl RoutingThreads {
    fn start() -> Result<Self> {
        let mut threads = tokio::runtime::Builder::new_multi_thread();
        // A busy plugin makes each turn last a whole time slice, so timers and other routes must
        // be looked at after every few turns, not after the usual dozens.
        let runtime =
            threads.enable_all().thread_name("routing").event_interval(2).global_queue_interval(2).build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for RoutingThreads {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
