//! Caps the number of connections, and drops those that make no progress, so that clients cannot use up
//! the files or the memory that routing needs.

use std::future::{Ready, ready};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Extension;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{AddExtension, Next};
use axum::response::{IntoResponse, Response};
use axum_server::accept::Accept;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};
use tower_layer::Layer;

use crate::formats::problem::Problem;

/// A client that is waited for, and sends or takes nothing for this long, is dropped.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
/// A connection beyond the cap has this long for each step of its one request.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
/// More connections would take more memory than a small server has.
const MOST_CONNECTIONS: u64 = 10_000;
/// Beyond the cap, one more connection for every eight gets a proper reply.
const SPARE_SHARE: usize = 8;
/// The kernel holds only this much of a reply that is not sent yet, so that a slow reader's progress shows.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 128 * 1024;
const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 5\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Raises the limit on open files as far as the system allows, and returns how many connections that is good for.
pub(super) fn make_room() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // The other half is for the journal, the sources and the sinks.
    getrlimit(Resource::Nofile).current.map_or(MOST_CONNECTIONS, |files| MOST_CONNECTIONS.min(files / 2))
        as usize
}

#[derive(Clone)]
pub(super) struct Gate {
    within_cap: Arc<Semaphore>,
    spare: Arc<Semaphore>,
    patience: Duration,
    is_tls: bool,
}

/// Each of a connection's requests carries this.
pub(super) struct Connection {
    is_beyond_cap: bool,
    /// While the server works on a request, as in a long poll, it is the client that waits.
    requests_in_hand: AtomicUsize,
    _place: OwnedSemaphorePermit,
}

impl Gate {
    pub fn new(cap: usize, patience: Duration, is_tls: bool) -> Self {
        let [within_cap, spare] =
            [cap, cap.div_ceil(SPARE_SHARE)].map(|count| Arc::new(Semaphore::new(count)));
        Self { within_cap, spare, patience, is_tls }
    }

    fn admit(&self, stream: TcpStream) -> io::Result<WatchedStream> {
        stream.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES)?;
        let within_cap = self.within_cap.clone().try_acquire_owned();
        let is_beyond_cap = within_cap.is_err();
        let Ok(place) = within_cap.or_else(|_| self.spare.clone().try_acquire_owned()) else {
            if !self.is_tls {
                // A request that is left unread would turn the close into a reset, which can lose the reply.
                let mut stream = stream.into_std()?;
                let _ = io::Read::read(&mut stream, &mut [0; 8192]);
                io::Write::write_all(&mut stream, TOO_MANY)?;
            }
            return Err(io::Error::other("there are too many connections"));
        };
        let connection =
            Arc::new(Connection { is_beyond_cap, requests_in_hand: AtomicUsize::new(0), _place: place });
        let patience = if is_beyond_cap { SHORT_PATIENCE } else { self.patience };
        Ok(WatchedStream {
            stream,
            connection,
            patience,
            progressed_at: Instant::now(),
            timer: Box::pin(sleep(patience)),
        })
    }
}

impl<S> Accept<TcpStream, S> for Gate {
    type Stream = WatchedStream;
    type Service = AddExtension<S, Arc<Connection>>;
    type Future = Ready<io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        ready(self.admit(stream).map(|stream| {
            let service = Extension(stream.connection.clone()).layer(service);
            (stream, service)
        }))
    }
}

/// Answers 503 beyond the cap, except to what an admin needs in order to see why.
pub(super) async fn serve(
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
    next: Next,
) -> Response {
    struct InHand<'a>(&'a AtomicUsize);
    impl Drop for InHand<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Ordering::Relaxed);
        }
    }
    connection.requests_in_hand.fetch_add(1, Ordering::Relaxed);
    let _in_hand = InHand(&connection.requests_in_hand);
    if !connection.is_beyond_cap {
        return next.run(request).await;
    }
    let path = request.uri().path();
    let mut response = if ["/health", "/ready", "/metrics"].contains(&path) || path.starts_with("/admin/") {
        next.run(request).await
    } else {
        let refusal =
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "feedweir has as many connections as it can take");
        ([(header::RETRY_AFTER, "5")], refusal).into_response()
    };
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

pub(super) struct WatchedStream {
    stream: TcpStream,
    connection: Arc<Connection>,
    patience: Duration,
    progressed_at: Instant,
    /// It is moved on only when it fires, which is cheaper than at each read and write.
    timer: Pin<Box<Sleep>>,
}

impl WatchedStream {
    fn watch<T>(&mut self, context: &mut Context<'_>, polled: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if polled.is_ready() {
            self.progressed_at = Instant::now();
            return polled;
        }
        while self.timer.as_mut().poll(context).is_ready() {
            if self.connection.requests_in_hand.load(Ordering::Relaxed) > 0 {
                self.progressed_at = Instant::now();
            } else if self.progressed_at.elapsed() >= self.patience {
                // A plain close would leave the kernel to go on offering what is unsent.
                self.stream.set_zero_linger()?;
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.timer.as_mut().reset(self.progressed_at + self.patience);
        }
        Poll::Pending
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.watch(context, polled)
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.watch(context, polled)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
#[path = "../../tests/unit/connections.rs"]
mod tests;
