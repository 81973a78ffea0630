//! Writes to the audit what admins do over HTTP.

use std::time::Duration;

use axum::http::Method;
use percent_encoding::percent_decode_str;

use super::App;
use super::auth::Caller;
use crate::journal::Action;
use crate::model::text::causes;

/// A journal that is down must not keep an admin from hearing that the action itself was done.
const WAIT_FOR_JOURNAL: Duration = Duration::from_secs(5);

/// These paths take a POST only because their question is long.
pub(super) fn changes_nothing(path: &str) -> bool {
    matches!(
        Vec::from_iter(path.split('/'))[..],
        ["", "admin", "routes", _, "preview"]
            | ["", "admin", "sites", _, "check"]
            | ["", "admin", "sync", _, "verify"]
    )
}

/// Names what a request under `/admin/` does, by its command. It gives `None` where the path may hold a subject's id: there
/// the handler gives its reply an [`Action`] of its own.
pub(super) fn action_of(method: &Method, path: &str) -> Option<Action> {
    let parts = Vec::from_iter(
        path.strip_prefix("/admin/")?.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy()),
    );
    let parts = Vec::from_iter(parts.iter().map(|part| &**part));
    Some(match (method.as_str(), &parts[..]) {
        (_, ["marks" | "erasures" | "audit" | "replay", ..]) => return None,
        ("DELETE", ["parked", id]) => Action::new("parked discard", *id),
        ("DELETE", ["parked"]) => Action::new("parked discard", "several"),
        (_, ["parked", "retry"]) => Action::new("parked retry", "several"),
        (_, ["parked", id, verb]) => Action::new(&format!("parked {verb}"), *id),
        (_, ["sites", name, "revoke"]) => {
            Action::new("site rotate", *name).with("its old tokens end at once")
        }
        (_, ["sites", name, verb]) => Action::new(&format!("site {verb}"), *name),
        (_, ["sync", name, "repair"]) => Action::new("sync verify", format!("sync:{name}")).with("--repair"),
        (_, ["backfills", id, verb]) => Action::new("backfill", *id).with(*verb),
        (_, [kind, name, verb]) => Action::new(verb, format!("{}:{name}", kind.trim_end_matches('s'))),
        (_, words) => Action::new(&words.join(" "), ""),
    })
}

impl App {
    /// Returns once the action is in the audit, and what it has decided in the backup's folder.
    pub(super) async fn audit(&self, caller: &Caller, action: Action) {
        let what = action.action.clone();
        let action = Action { address: caller.address.map(|address| address.to_string()), ..action }
            .by(&caller.names());
        let written = self.supervisor.journal.commit_for(Vec::new(), action);
        let (written, ()) = tokio::join!(
            tokio::time::timeout(WAIT_FOR_JOURNAL, written),
            self.supervisor.wait_for_backup_log()
        );
        if let Ok(Err(error)) = written {
            tracing::error!(
                "`{what}` by client \"{}\" is not in the audit: {}",
                caller.names(),
                causes(&error)
            );
        }
    }
}
