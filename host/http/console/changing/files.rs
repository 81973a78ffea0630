//! Says whether the console may write the files, and writes them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use maud::{Markup, html};

use crate::backup::blocking;
use crate::changes::{Difference, require_within_scope};
use crate::config::Scope;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::console::kit::forms::{Posted, refused};
use crate::http::console::kit::markup::{self, text, warning};
use crate::http::console::kit::session::Admin;
use crate::root_config::{Config, Deed, Edit, Reading, is_read_only};
use crate::supervisor::Snapshot;

/// A page waits this long for the router to take what was written, and looks this often.
const WAIT_FOR_RELOAD: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// An error that the router still has after this long is of the new files.
const USUAL_RELOAD: Duration = Duration::from_secs(2);

pub(super) fn require_scope(admin: &Admin) -> Result<(), Problem> {
    let why = "Your token lacks the scope \"configure\", so the console changes no file for you.";
    admin.caller.require(&Scope::Configure).map_err(|_| Problem::new(StatusCode::FORBIDDEN, why))
}

/// Says why the console will not write these files for this admin, if it will not.
pub(super) fn why_read_only<'a>(
    app: &App,
    admin: &Admin,
    files: impl IntoIterator<Item = &'a Path>,
) -> Option<String> {
    if let Err(problem) = require_scope(admin) {
        return Some(problem.detail);
    } else if app.supervisor.journal.is_shared() {
        return Some("In a cluster each node has files of its own, so the console changes none.".into());
    }
    let file = files.into_iter().find(|file| is_read_only(file))?;
    Some(format!(
        "feedweir may not write {}, so the console does not change it.",
        app.supervisor.history.name_of(file)
    ))
}

/// Reads the files, and fails unless the router runs by them. A change to others would not be the one that was shown.
pub(super) async fn in_force(app: &App, snapshot: &Snapshot) -> Result<Arc<Config>, Problem> {
    let main = app.supervisor.file.clone();
    let on_disk = blocking(move || Ok(Config::load(&main))).await?;
    let why = match on_disk.and_then(|on_disk| snapshot.config_error.clone().map_or(Ok(on_disk), Err)) {
        Ok(on_disk) if on_disk == *snapshot.config => return Ok(on_disk.into()),
        Ok(_) => "The files have just been changed, and the router is reading them. Try again.".into(),
        Err(problems) => {
            format!(
                "The files have a problem, so nothing can be changed until they are mended, or put back under History:\n{problems}"
            )
        }
    };
    Err(Problem::new(StatusCode::CONFLICT, why))
}

pub(super) struct Written {
    pub version: Option<u64>,
    /// It is empty if the change is in force.
    pub warning: Markup,
}

/// Makes an edit if it keeps within the scope `configure` and passes `check`, and waits until the router has taken it.
pub(super) async fn write(
    posted: &Posted,
    edit: Edit,
    deed: Deed,
    check: impl FnOnce(&Config) -> anyhow::Result<()> + Send + 'static,
) -> Result<Written, Problem> {
    let (app, main, running) =
        (&posted.app, posted.app.supervisor.file.clone(), posted.app.supervisor.snapshot().config.clone());
    require_scope(&posted.admin)?;
    if let Some(why) = why_read_only(app, &posted.admin, edit.paths()) {
        return Err(Problem::bad_request(why));
    }
    let deed = Deed { by: posted.admin.caller.names(), ..deed };
    let write = move || {
        edit.require_unchanged()?;
        let after = edit.validate(&main)?;
        require_within_scope(&scope_base(&main, &running), &after)?;
        check(&after)?;
        edit.apply(&main, deed)
    };
    let version = match blocking(write).await.map_err(refused)? {
        Ok(version) => version,
        Err(why) => {
            let outcome =
                "It cannot be undone from here, and counts as an edit by hand, which may hold a route";
            return Ok(Written {
                version: None,
                warning: warning(&format!("The history lacks this change: {why}. {outcome}.")),
            });
        }
    };
    let begun = std::time::Instant::now();
    let why = loop {
        let snapshot = app.supervisor.snapshot();
        match &snapshot.config_error {
            None if snapshot.version >= Some(version) => {
                return Ok(Written { version: Some(version), warning: html! {} });
            }
            Some(problems) if begun.elapsed() > USUAL_RELOAD => break problems.to_string(),
            _ if begun.elapsed() > WAIT_FOR_RELOAD => {
                break "it is still reading them, or compiling their plugins".into();
            }
            _ => tokio::time::sleep(LOOK_EVERY).await,
        }
    };
    Ok(Written {
        version: Some(version),
        warning: warning(&format!("The files are written, but the router has not taken them: {why}")),
    })
}

/// Gives the configuration against which a change's reach is judged: the files', or the running one while they are broken.
pub(super) fn scope_base(main: &Path, running: &Arc<Config>) -> Arc<Config> {
    Reading::of(main).valid().map_or_else(|_| running.clone(), Arc::new)
}

pub(super) fn differences(all: &[Difference], most: usize) -> Markup {
    html! {
        ul.differences {
            @for (place, Difference { file, key, before, after }) in all.iter().enumerate().take(most) {
                li {
                    @if place == 0 || all[place - 1].file != *file { p.quiet { (text(file)) } }
                    code {
                        (text(key)) " "
                        @if let Some(before) = before { del { span.unseen { "was " } (text(before)) } " " }
                        @if let Some(after) = after { ins { span.unseen { "is " } (text(after)) } }
                    }
                }
            }
            @if all.len() > most { li.quiet { "and " (markup::number((all.len() - most) as u64)) " more" } }
        }
    }
}
