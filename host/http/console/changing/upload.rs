//! Takes a plugin's file from the browser, and puts it into the plugin folder once it is known to work.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::multipart::MultipartError;
use axum::extract::{Multipart, State};
use axum::response::Response;
use maud::{Markup, html};

use super::files;
use crate::backup::blocking;
use crate::changes::upload_target;
use crate::formats::problem::Problem;
use crate::http::App;
use crate::http::console::kit::fields::{Fields, link};
use crate::http::console::kit::forms::{Answer, Posted, refused};
use crate::http::console::kit::markup::{success, warning};
use crate::http::console::kit::page::{Failure, Visit};
use crate::http::console::kit::session::Admin;
use crate::inspect::on_routing_threads;
use crate::journal::Action;
use crate::model::limits::{MIB, PLUGIN_FILE_BYTES, REQUEST_BODY_BYTES};
use crate::model::status::LoadState;
use crate::model::text::{brief, causes, first_few};
use crate::plugins::{self, Origin, name_of_file};
use crate::supervisor::{Catalog, Handle};

pub(crate) const PATH: &str = "/admin/upload.html";
pub(crate) const BODY_BYTES: usize = PLUGIN_FILE_BYTES + REQUEST_BODY_BYTES;
const TEXT_FIELDS: [&str; 5] = ["csrf", "back", "once", "name", "replace"];
/// The page waits this long for the router to take the file, and looks this often.
const WAIT_FOR_RELOAD: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub(super) fn form(visit: &Visit) -> Markup {
    let file = visit.snapshot.config.plugin_dirs.first().map(|folder| folder.join("new.wasm"));
    html! {
        @if let Some(why) = files::why_read_only(&visit.app, &visit.admin, file.as_deref()) {
            p.quiet { (why) " A file NAME.wasm that you put into a plugin folder appears here by itself." }
        } @else {
            form.fields method="post" action="upload.html" enctype="multipart/form-data" {
                (visit.form_fields())
                label { "A plugin's file, of up to " (PLUGIN_FILE_BYTES / MIB) " MiB" input type="file" name="file" accept=".wasm" required; }
                label { "Name, if not the file's" input name="name" value=(visit.typed("name")) spellcheck="false"; }
                label.tick { input type="checkbox" name="replace" value="yes"; "Replace the plugin of that name" }
                button.primary { "Upload" }
            }
        }
    }
}

pub(crate) async fn receive(
    State(app): State<App>,
    admin: Admin,
    mut parts: Multipart,
) -> Result<Response, Failure> {
    files::require_scope(&admin)?;
    let (mut fields, mut wasm) = (Fields::default(), Vec::new());
    let broken = |error: MultipartError| {
        Problem::new(
            error.status(),
            format!("nothing was changed, as the file did not arrive whole: {}", error.body_text()),
        )
    };
    while let Some(part) = parts.next_field().await.map_err(broken)? {
        if let Some(file) = part.file_name() {
            fields = fields.with("file", file);
            wasm = part.bytes().await.map_err(broken)?.into();
        } else if let Some(name) = TEXT_FIELDS.into_iter().find(|name| Some(*name) == part.name()) {
            fields = fields.with(name, &crate::model::text::cut(&part.text().await.map_err(broken)?, 2000));
        }
    }
    Ok(Posted::new(app, admin, fields, "plugins.html")?.answer(|posted| add(posted, wasm)).await)
}

async fn add(posted: Arc<Posted>, wasm: Vec<u8>) -> Result<Answer, Problem> {
    let (given, snapshot) =
        (posted.fields.filled("name").unwrap_or_default(), posted.app.supervisor.snapshot());
    let name = match (posted.get("file"), name_of_file(Path::new(posted.get("file")))) {
        ("", _) => return Err(Problem::bad_request("choose a file.")),
        _ if !given.is_empty() => name_of_file(Path::new(&given)).unwrap_or(&given).to_owned(),
        (_, Some(name)) => name.to_owned(),
        (file, None) => {
            return Err(Problem::bad_request(format!(
                "\"{}\" is not named NAME.wasm, as `feedweir plugin build` names its file.",
                brief(file)
            )));
        }
    };
    let (config, own_name) = (snapshot.config.clone(), name.clone());
    let (file, taken) = blocking(move || upload_target(&config, &own_name)).await.map_err(refused)?;
    if taken.is_some() && posted.get("replace").is_empty() {
        let users = snapshot
            .plugins
            .get(&name)
            .map(|own| first_few(&own.used_by, 5))
            .filter(|users| !users.is_empty());
        let users =
            users.map(|users| format!(" The new one would run at once for {users}.")).unwrap_or_default();
        return Err(Problem::bad_request(format!(
            "There is a plugin \"{name}\" already.{users} Tick \"Replace\", or give another name, and choose the file again."
        )));
    }
    let (digest, outcome) = install(&posted, &name, file, wasm).await?;
    posted.audit(Action::new("plugin upload", &name).with(format!("{digest:.12}"))).await;
    Ok(Answer::to(link("plugins.html", &[("name", &name)])).saying(outcome))
}

/// Puts a plugin into its file, unless it would fail any of its users. Gives its digest, and says what has come of it.
pub(super) async fn install(
    posted: &Posted,
    name: &str,
    file: PathBuf,
    wasm: Vec<u8>,
) -> Result<(String, Markup), Problem> {
    if let Some(why) = files::why_read_only(&posted.app, &posted.admin, [&*file]) {
        return Err(Problem::bad_request(why));
    }
    let (router, wasm) = (&posted.app.supervisor, Arc::new(wasm));
    let own = wasm.clone();
    let on_trial = blocking(move || {
        Ok(tempfile::NamedTempFile::new().and_then(|mut copy| copy.write_all(&own).map(|()| copy))?)
    })
    .await?;
    let origin = Origin::file(on_trial.path());
    let unfit = |why: String| {
        Problem::bad_request(format!(
            "Nothing was changed, as that file cannot be the plugin \"{name}\": {why}"
        ))
    };
    // The router finds the module compiled for as long as this one is held.
    let module = router.runtime.clone().load(origin.clone()).await.map_err(|error| unfit(causes(&error)))?;
    on_routing_threads(router, try_with_users(router.clone(), name.into(), origin))
        .await
        .map_err(|problem| unfit(problem.detail))?;
    blocking(move || plugins::replace_file(&file, &wasm)).await.map_err(refused)?;

    let is_running =
        || {
            router.snapshot().plugins.get(name).is_some_and(|own| {
                own.digest.as_ref() == Some(&module.digest) && own.state == LoadState::Loaded
            })
        };
    let taken = tokio::time::timeout(WAIT_FOR_RELOAD, async {
        while !is_running() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    });
    let outcome = match taken.await {
        Ok(()) => success(format!("Version {} of {name} is loaded.", module.version())),
        Err(_) => warning("The file is in place, and the router has not loaded it yet."),
    };
    Ok((module.digest.clone(), outcome))
}

async fn try_with_users(router: Handle, name: String, origin: Origin) -> Result<(), Problem> {
    let snapshot = router.snapshot();
    let mut found = snapshot.plugin_files.clone().map_err(Problem::bad_request)?;
    found.insert(name.clone(), origin);
    let mut config = crate::root_config::Config::clone(&snapshot.config);
    config
        .routes
        .retain(|route, _| snapshot.plugins.get(&name).is_some_and(|own| own.used_by.contains(route)));
    let resolution = Catalog::new(router.runtime.clone(), router.routing.clone())
        .resolve_fully(&config, &Ok(found), &[])
        .await;
    resolution
        .plugins
        .get(&name)
        .and_then(|own| own.error.clone())
        .map_or(Ok(()), |why| Err(Problem::bad_request(why)))
}
