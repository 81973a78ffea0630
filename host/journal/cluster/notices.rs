//! Carries signals between the nodes, by PostgreSQL's NOTIFY.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};

use crate::journal::db::connection::{Options, within};
use crate::journal::{Journal, Signal};

const CHANNEL: &str = "feedweir_journal";
/// Each node's heartbeat sends a notice, so a connection that is silent for this long is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);

impl Journal {
    /// Returns the statement that sends a signal to the other nodes. A route's name needs no quoting.
    pub(in crate::journal) fn notice(&self, signal: &Signal) -> String {
        format!("notify {CHANNEL}, '{} {}'; ", self.shared.instance, serde_json::json!(signal))
    }

    pub(in crate::journal) fn sign_of_life(&self) -> String {
        format!("notify {CHANNEL}; ")
    }

    /// Raises the other nodes' signals here, and never returns. The heartbeat reports an unreachable journal.
    pub async fn listen(&self) {
        let Options::Postgres(options, _) = &self.shared.options else { return std::future::pending().await };
        loop {
            if let Err(error) = self.listen_once(options).await {
                tracing::debug!("cannot hear the other nodes: {error}");
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn listen_once(&self, options: &PgConnectOptions) -> sqlx::Result<()> {
        let pool = PgPoolOptions::new().max_connections(1).connect_lazy_with(options.clone());
        let mut listener = within(LONGEST_SILENCE, PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        within(LONGEST_SILENCE, listener.listen(CHANNEL)).await?;
        self.shared.signals.raise_all();
        while let Some(notice) = within(LONGEST_SILENCE, listener.try_recv()).await? {
            if let Some((sender, signal)) = notice.payload().split_once(' ')
                && sender != self.shared.instance
                && let Ok(signal) = serde_json::from_str(signal)
            {
                self.shared.signals.raise(&signal);
            }
        }
        Ok(())
    }
}
