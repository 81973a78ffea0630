//! Keeps a change that an admin has yet to apply, and runs the kept events through it meanwhile. What is applied is this very
//! edit, and nothing that a form says later.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::changes::{self, Difference, require_within_scope};
use crate::config::Route;
use crate::formats::problem::Problem;
use crate::http::console::kit::fields::{Fields, link};
use crate::http::console::kit::forms::{Answer, Posted, refused};
use crate::http::console::kit::recent::Recent;
use crate::inspect::{Preview, PreviewScope, Trial, on_routing_threads};
use crate::model::Seq;
use crate::model::text::{causes, first_few};
use crate::root_config::{Config, Edit, FileEdit};
use crate::supervisor::{Catalog, Handle, PluginFiles};

/// A change to more routes than this is tried on the first few.
const MOST_TRIED: usize = 5;
const MOST_DOUBTS: usize = 5;
/// Most previews end within this time, and then need no page that shows their progress.
const USUAL_RUN: Duration = Duration::from_secs(2);

pub(crate) type Proposals = Recent<Started, 16>;

#[derive(Default)]
pub(super) struct Proposal {
    pub title: String,
    /// The history and the audit know the change by the command that does the same, and by its target.
    pub command: &'static str,
    pub target: String,
    pub edit: Edit,
    /// These routes change.
    pub routes: Vec<String>,
    pub notes: Vec<String>,
    /// The proposal was made on this page.
    pub back: String,
}

pub(crate) struct Started {
    pub(super) proposal: Proposal,
    /// The page's form had these.
    pub(super) typed: Fields,
    pub(super) after: Arc<Config>,
    pub(super) differences: Vec<Difference>,
    /// These say how more could go out, whatever the kept events show.
    pub(super) widenings: Vec<String>,
    /// The change is beyond the scope `configure`, as this says.
    pub(super) beyond_scope: Option<String>,
    /// The plugin folders had these when it was tried.
    pub(super) plugin_files: PluginFiles,
    pub(super) progress: Arc<Mutex<Progress>>,
    session: String,
    _trying: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub previews: Vec<(String, Preview)>,
    /// The share of all events that has been tried.
    pub share: f64,
    pub end: Option<Result<(), String>>,
}

impl Proposal {
    /// Fails unless the changed routes would run. There is no `before` while the files cannot be read.
    pub async fn start(
        mut self,
        posted: &Posted,
        before: Option<&Config>,
        after: Config,
    ) -> Result<Answer, Problem> {
        let (router, after, running) =
            (&posted.app.supervisor, Arc::new(after), posted.app.supervisor.snapshot().config.clone());
        let plugin_files = router.snapshot().plugin_files.clone();
        let (config, routes, catalog) = (
            after.clone(),
            self.routes.clone(),
            Catalog::new(router.runtime.clone(), router.routing.clone()),
        );
        on_routing_threads(router, async move {
            changes::try_plugins(&config, &routes, catalog).await.map_err(refused)
        })
        .await?;

        let known = HashSet::<_>::from_iter(
            running.warnings.iter().cloned().chain(running.doubts()).map(|doubt| doubt.message),
        );
        let doubts = after.warnings.iter().cloned().chain(after.doubts()).map(|doubt| doubt.message);
        self.notes.extend(doubts.filter(|doubt| !known.contains(doubt)).take(MOST_DOUBTS));

        let (proposals, session) = (&posted.app.console.proposals, posted.admin.own_key(""));
        // An admin who has moved on no longer waits for the last one.
        proposals.forget(|other| other.session == session && other.progress.lock().end.is_none());
        let scope = PreviewScope { id: posted.fields.filled("id"), ..PreviewScope::default() };
        let tried = self.routes.iter().filter(|name| running.routes.contains_key(*name)).take(MOST_TRIED);
        let trials = tried
            .map(|name| Trial { route: name.clone(), config: after.clone(), candidate: Arc::default() })
            .collect();
        let progress = Arc::<Mutex<Progress>>::default();
        let mut trying =
            AbortOnDropHandle::new(tokio::spawn(run(router.clone(), trials, scope, progress.clone())));
        let _ = tokio::time::timeout(USUAL_RUN, &mut trying).await;

        let of_file = |FileEdit { path, before, after }| {
            changes::differences(router.history.name_of(&path), before, after)
        };
        let of_feeds = |name: &String| {
            let routes = running.routes.get(name).zip(after.routes.get(name));
            let moved = routes.filter(|(now, then)| now.written.feeds != then.written.feeds);
            moved.map(|(now, then)| changes::feed_differences(name, now, then)).unwrap_or_default()
        };
        let started = Started {
            typed: posted.fields.clone(),
            differences: self
                .routes
                .iter()
                .take(MOST_TRIED)
                .flat_map(of_feeds)
                .chain(self.edit.files.iter().cloned().flat_map(of_file))
                .collect(),
            widenings: widenings(&running, &after, &self.routes),
            beyond_scope: require_within_scope(before.unwrap_or(&running), &after)
                .err()
                .map(|error| causes(&error)),
            plugin_files,
            proposal: self,
            after,
            progress,
            session,
            _trying: trying,
        };
        let name = uuid::Uuid::new_v4().simple().to_string();
        proposals.get_or_add(&posted.admin.own_key(&name), || started);
        Ok(Answer::to(link("preview.html", &[("change", &name)])))
    }
}

async fn run(router: Handle, trials: Vec<Trial>, scope: PreviewScope, progress: Arc<Mutex<Progress>>) {
    let try_all = async {
        let oldest = router.journal.next_kept_event(Seq(0)).await?.map_or(0, |(first, _)| first.0);
        for (place, trial) in trials.iter().enumerate() {
            let mut scope = Some(scope.clone());
            progress.lock().previews.push((trial.route.clone(), Preview::default()));
            while let Some(own) = scope {
                let more = trial.clone().run(&router, own.clone(), USUAL_RUN).await?;
                let (next, through) = (more.next, more.through.0);
                scope = next.map(|next| PreviewScope {
                    after: Some(next.0.unsigned_abs()),
                    through: Some(through.unsigned_abs()),
                    ..own
                });
                let (share, mut progress) = (
                    next.map_or(1.0, |next| (next.0 - oldest) as f64 / (through - oldest).max(1) as f64),
                    progress.lock(),
                );
                progress.share = (place as f64 + share) / trials.len() as f64;
                progress.previews[place].1.extend(more);
            }
            progress.lock().previews[place].1.by_subject = Default::default();
        }
        Ok::<_, Problem>(())
    };
    let end = try_all.await.map_err(|problem| problem.detail);
    progress.lock().end = Some(end);
}

fn widenings(running: &Config, after: &Config, routes: &[String]) -> Vec<String> {
    let mut all = indexmap::IndexMap::<String, Vec<&String>>::new();
    for name in routes {
        let ways = running.routes.get(name).map_or_else(
            || vec!["It serves a route that is not served now".into()],
            |now| ways_of(now, &after.routes[name]),
        );
        ways.into_iter().for_each(|way| all.entry(way).or_default().push(name));
    }
    all.into_iter()
        .map(|(way, names)| {
            if routes.len() == 1 && running.routes.contains_key(names[0]) {
                format!("{way}.")
            } else {
                format!("{way}: {}.", first_few(names, 5))
            }
        })
        .collect()
}

fn ways_of(now: &Route, then: &Route) -> Vec<String> {
    let lost = now.filters().filter(|own| then.filters().all(|other| other.name != own.name));
    let kinds = now
        .feeds
        .rules
        .keys()
        .chain(then.feeds.rules.keys())
        .filter(|kind| now.feeds.of(kind).is_none() && then.feeds.of(kind).is_some());
    let exposed = then.expose.iter().filter(|name| !now.exposes(name));
    let ways = [
        ("It takes away the filter", first_few(lost.map(|filter| &filter.name), 5)),
        ("It turns on the feed of", first_few(indexmap::IndexSet::<_>::from_iter(kinds), 5)),
        ("It lets out the attribute", first_few(exposed, 5)),
        ("It adds the source", first_few(then.sources.iter().filter(|name| !now.sources.contains(name)), 5)),
    ];
    ways.into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(way, names)| format!("{way} {names}"))
        .collect()
}
