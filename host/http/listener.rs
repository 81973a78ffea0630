use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_util::rt::TokioTimer;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connections::{self, Gate, PATIENCE};
use super::{App, router};
use crate::config::Server;
use crate::supervisor::Handle;

/// A client may take this long to send its headers, or stay idle for this long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// A stop waits this long for requests that are under way.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Listener {
    socket: TcpListener,
    tls: Option<RustlsConfig>,
    server: Server,
}

impl Listener {
    pub async fn bind(server: &Server) -> Result<Self> {
        let tls = Self::load_tls(server).await?;
        let socket = TcpListener::bind(*server.listen)
            .with_context(|| format!("cannot listen on {}", *server.listen))?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, tls, server: server.clone() })
    }

    pub async fn load_tls(server: &Server) -> Result<Option<RustlsConfig>> {
        let (Some(cert), Some(key)) = (server.tls_cert.as_deref(), server.tls_key.as_deref()) else {
            return Ok(None);
        };
        let loaded = RustlsConfig::from_pem_file(cert, key).await;
        let what = || format!("cannot use the certificate {} with the key {}", cert.display(), key.display());
        loaded.map(Some).with_context(what)
    }

    pub fn local_url(&self) -> Result<String> {
        Ok(self.server.local_url(self.socket.local_addr()?))
    }

    pub async fn serve(self, supervisor: Handle, stop: CancellationToken) -> Result<()> {
        let (handle, cap) = (axum_server::Handle::new(), connections::make_room());
        tracing::info!("the server takes up to {cap} connections");
        let gate = Gate::new(cap, PATIENCE, self.tls.is_some());
        let mut server = axum_server::from_tcp(self.socket)?.handle(handle.clone()).acceptor(gate);
        server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        let console = Arc::<super::console::Memory>::default();
        let (noting, noted) = (console.clone(), supervisor.clone());
        let _noting =
            AbortOnDropHandle::new(tokio::spawn(async move { noting.trends.keep_noting(&noted).await }));
        let app = router(App {
            console,
            supervisor,
            server: Arc::new(self.server),
            stop: stop.clone(),
            refusals: Arc::default(),
        });
        tokio::spawn(async move {
            stop.cancelled().await;
            handle.graceful_shutdown(Some(SHUTDOWN_GRACE));
        });
        let service = app.into_make_service_with_connect_info::<SocketAddr>();
        let served = match self.tls {
            Some(tls) => server.map(|plain| RustlsAcceptor::new(tls).acceptor(plain)).serve(service).await,
            None => server.serve(service).await,
        };
        served.context("the HTTP server failed")
    }
}
