//! Works out what a change to a route would do to the kept events.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use similar::Algorithm;
use similar::utils::diff_slices;
use utoipa::{IntoParams, ToSchema};

use super::Candidate;
use crate::formats::problem::Problem;
use crate::model::text::{brief, count, cut};
use crate::model::{About, Event, Seq, hash, ids};
use crate::plugins::{Origin, name_of_file};
use crate::root_config::Config;
use crate::routing::{Outcome, Plan, Router};
use crate::supervisor::{Catalog, Handle, Readiness, find_plugins};

/// After this long a preview stops, and tells the caller where to go on from.
const LONGEST_RUN: Duration = Duration::from_secs(10);
const EXAMPLES: usize = 5;
const LINES_IN_EXAMPLE: usize = 50;

/// The scope says which of the kept events to try.
#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct PreviewScope {
    /// To go on with later events, give the `next` of an earlier reply.
    pub after: Option<u64>,
    /// If an id is given, only the events of that subject or resource are tried.
    pub id: Option<String>,
    /// The events after this one are left out. Give the `through` of the first reply, so that a busy journal's preview ends.
    pub through: Option<u64>,
    /// If true, the reply has `by_subject`, from which the subjects of several replies can be counted together.
    #[serde(default)]
    pub by_subject: bool,
}

/// A trial compares a route as it runs with the one of this name in another configuration.
#[derive(Clone)]
pub(crate) struct Trial {
    pub route: String,
    pub config: Arc<Config>,
    /// The route must use the plugins of this candidate's settings, and its files take the place of those in the folders.
    pub candidate: Arc<Candidate>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Preview {
    /// This many events were tried.
    pub events: u64,
    pub unchanged: u64,
    /// This many events are under a mark, and were not tried.
    pub withheld: u64,
    /// These events would newly go out.
    pub started: Changes,
    /// These events would no longer go out.
    pub stopped: Changes,
    /// These events would go out as other entries.
    pub changed: Changes,
    /// These events would newly be parked.
    pub failing: Changes,
    #[serde(default)]
    pub subjects: Subjects,
    /// The hash of each subject that has an event going out leads to whether one does now, and whether one would.
    #[serde(default, skip_serializing_if = "HashMap::is_empty")]
    #[schema(value_type = HashMap<String, Vec<bool>>)]
    pub by_subject: HashMap<i64, [bool; 2]>,
    /// The route is held, so it is compared with files that may let out more than it has.
    #[serde(default)]
    pub is_held: bool,
    /// The events up to this `seq` were to be tried.
    #[serde(default)]
    pub through: Seq,
    /// Put these lines in the configuration to make the change.
    pub configuration: String,
    /// If time ran out before the newest event, the preview stopped at this `seq`.
    pub next: Option<Seq>,
}

/// These count the subjects, most often patients, of the events that were tried.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Subjects {
    /// So many have an event that goes out now, and so many would.
    pub now: u64,
    pub then: u64,
    /// Nothing of so many goes out now, and something would.
    pub gained: u64,
    /// Something of so many goes out now, and nothing would.
    pub lost: u64,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Changes {
    pub count: u64,
    /// The examples are the first few events, with no kind twice while there are others.
    pub examples: Vec<Example>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Example {
    #[serde(flatten)]
    pub about: About,
    /// Each line starts with `-` (now), `+` (then) or a space (both).
    pub diff: Vec<String>,
}

impl Preview {
    /// This follows the name of a route that is held.
    pub const HELD: &str = "is held, because something that narrowed it has gone. These figures compare with the files as they are now, \
        without that. A change that names other filters or values ends the hold, and more may then go out than ever has.";

    /// Returns each kind of change, with the end of a sentence about its events.
    pub fn groups(&self) -> [(&'static str, &Changes); 4] {
        [
            ("would newly go out", &self.started),
            ("would stop going out", &self.stopped),
            ("would go out changed", &self.changed),
            ("would be parked", &self.failing),
        ]
    }

    /// Adds the preview of the events that follow.
    pub fn extend(&mut self, more: Self) {
        self.is_held |= more.is_held;
        self.events += more.events;
        self.unchanged += more.unchanged;
        self.withheld += more.withheld;
        let totals = [&mut self.started, &mut self.stopped, &mut self.changed, &mut self.failing];
        let additions = [more.started, more.stopped, more.changed, more.failing];
        for (total, more) in totals.into_iter().zip(additions) {
            total.count += more.count;
            total.examples.extend(more.examples);
            total.examples.truncate(EXAMPLES);
        }
        more.by_subject.into_iter().for_each(|(subject, goes_out)| self.note_subject(subject, goes_out));
        (self.configuration, self.next, self.through) = (more.configuration, more.next, more.through);
    }

    /// Warns if the route would give away more than it does.
    pub fn widening(&self) -> Option<String> {
        let (Subjects { now, then, gained, .. }, events) =
            (&self.subjects, count(self.started.count, "event", "events"));
        match gained {
            0 if self.started.count == 0 => None,
            0 => Some(format!("More would go out: {events}, and no further patient.")),
            _ => Some(format!(
                "More patients would go out: {} that the route does not get now. It has {now}, and would have {then}.",
                count(*gained, "patient", "patients")
            )),
        }
    }

    /// Says why all counts are zero, if they are.
    pub fn why_empty(&self, has_id: bool) -> Option<&'static str> {
        (self.events + self.withheld == 0).then_some(match has_id {
            true => "No kept event of this route has that id: check its spelling.",
            false => {
                "This route has no kept event, so the preview shows nothing of what the change would do."
            }
        })
    }

    fn note_subject(&mut self, subject: i64, [now, then]: [bool; 2]) {
        let known = self.by_subject.entry(subject).or_default();
        let shares = |[now, then]: [bool; 2]| [now, then, then && !now, now && !then].map(u64::from);
        let before = std::mem::replace(known, [known[0] || now, known[1] || then]);
        let Subjects { now, then, gained, lost } = &mut self.subjects;
        for (total, (old, new)) in
            [now, then, gained, lost].into_iter().zip(shares(before).into_iter().zip(shares(*known)))
        {
            *total = *total + new - old;
        }
    }

    fn add(&mut self, event: &Event, now: &Outcome, then: &Outcome) {
        self.events += 1;
        if let Some(subject) = event.subject.as_deref().filter(|_| now.goes_out() || then.goes_out()) {
            let source = if ids::is_uuid(subject) { "" } else { &event.source };
            self.note_subject(hash(&[source, &ids::fold(subject)]), [now.goes_out(), then.goes_out()]);
        }
        let changes = match (now.goes_out(), then.goes_out()) {
            _ if then.is_failure() && !now.is_failure() => &mut self.failing,
            (false, true) => &mut self.started,
            (true, false) => &mut self.stopped,
            (true, true) if now != then => &mut self.changed,
            _ => return self.unchanged += 1,
        };
        changes.count += 1;
        changes.offer_example(event, now, then);
    }
}

impl Changes {
    fn offer_example(&mut self, event: &Event, now: &Outcome, then: &Outcome) {
        if self.examples.len() == EXAMPLES {
            let kinds = || self.examples.iter().map(|example| example.about.kind.as_deref());
            if kinds().any(|kind| kind == Some(&brief(&event.kind))) {
                return;
            }
            let Some(repeat) = kinds().rposition(|kind| kinds().filter(|other| *other == kind).count() > 1)
            else {
                return;
            };
            self.examples.remove(repeat);
        }
        let [now, then] = [now, then].map(|outcome| {
            let lines = outcome.lines().into_iter().take(LINES_IN_EXAMPLE);
            lines.map(|line| cut(&line, 1000).into_owned()).collect::<Vec<_>>()
        });
        let runs = diff_slices(Algorithm::Myers, &now, &then).into_iter();
        let diff = runs.flat_map(|(sign, lines)| lines.iter().map(move |line| format!("{sign} {line}")));
        self.examples.push(Example { about: About::of(event), diff: diff.collect() });
    }
}

pub(crate) async fn preview(
    handle: &Handle,
    route: String,
    candidate: Candidate,
    scope: PreviewScope,
) -> Result<Preview, Problem> {
    let snapshot = handle.snapshot();
    let changed = candidate.apply(snapshot.config.route(&route).map_err(Problem::not_found)?);
    let changed = changed.map_err(|problems| invalid(problems.lines().join("; ")))?;
    let configuration = candidate.lines(&route, &changed).map_err(invalid)?;
    let config =
        Config { routes: [(route.clone(), changed.into())].into(), ..Config::clone(&snapshot.config) };
    let mut preview = Trial { route, config: config.into(), candidate: candidate.into() }
        .run(handle, scope.clone(), LONGEST_RUN)
        .await?;
    preview.by_subject.retain(|_, _| scope.by_subject);
    Ok(Preview { configuration, ..preview })
}

impl Trial {
    /// Tries as many events as this much time allows.
    pub async fn run(self, handle: &Handle, scope: PreviewScope, time: Duration) -> Result<Preview, Problem> {
        super::on_routing_threads(handle, compare(handle.clone(), self, scope, time)).await
    }
}

async fn compare(
    handle: Handle,
    trial: Trial,
    scope: PreviewScope,
    time: Duration,
) -> Result<Preview, Problem> {
    let (snapshot, Trial { route: name, config, candidate }) = (handle.snapshot(), trial);
    let changed = config.route(&name).map_err(Problem::not_found)?;
    let route = snapshot.config.routes.get(&name).unwrap_or(changed);
    let sources = Vec::from_iter(BTreeSet::from_iter(route.sources.iter().chain(&changed.sources).cloned()));
    let alone = Config {
        routes: [(name.clone(), changed.clone())].into(),
        sinks: Default::default(),
        ..Config::clone(&config)
    };
    let mut then = Router::for_trial(&plan(&handle, &alone, &name, &candidate).await?);
    let mut now = snapshot.plans.get(&name).map(Router::for_trial);

    let seq = |number: u64| Seq(number.try_into().unwrap_or(i64::MAX));
    let (begun, mut after) = (Instant::now(), seq(scope.after.unwrap_or(0)));
    let head = handle.journal.event_head().await?.min(seq(scope.through.unwrap_or(u64::MAX)));
    let mut preview = Preview { through: head, is_held: snapshot.held.contains(&name), ..Preview::default() };
    while after < head {
        let slice = handle.journal.events_after(after, &sources).await?;
        for group in slice.groups().into_iter().take_while(|group| group[0].seq <= head) {
            if group[0].is_tombstone() || !group[0].is_for(&name) || handle.journal.is_erased(group) {
                continue;
            }
            let is_wanted = |event: &&Event| scope.id.as_ref().is_none_or(|id| event.names().has(id));
            for event in group.iter().filter(is_wanted) {
                if handle.journal.is_marked(group) {
                    preview.withheld += 1;
                    continue;
                }
                let before = match &mut now {
                    _ if !route.takes(event) => Outcome::NoFeed,
                    Some(now) => now.route(event).await,
                    None => Outcome::Failed(String::from("the route's plugins are not loaded").into()),
                };
                let afterwards = if changed.takes(event) { then.route(event).await } else { Outcome::NoFeed };
                preview.add(event, &before, &afterwards);
            }
            if begun.elapsed() > time {
                return Ok(Preview { next: Some(group[group.len() - 1].seq), ..preview });
            }
            tokio::task::consume_budget().await;
        }
        after = if slice.end == after { head } else { slice.end };
    }
    Ok(preview)
}

/// Loads the changed route's plugins with no last good version to fall back on, which would hide a fault.
async fn plan(handle: &Handle, config: &Config, name: &str, candidate: &Candidate) -> Result<Plan, Problem> {
    let dirs = config.plugin_dirs.clone();
    let listed = tokio::task::spawn_blocking(move || find_plugins(&dirs)).await;
    let mut found = listed.map_err(anyhow::Error::from)?.map_err(invalid)?;
    let mut files = Vec::new();
    for file in &candidate.plugins {
        let stem = name_of_file(file)
            .ok_or_else(|| invalid(format!("{} is not named NAME.wasm", file.display())))?;
        files.push(stem);
        found.insert(stem.to_owned(), Origin::file(file));
    }
    let mut catalog = Catalog::new(handle.runtime.clone(), handle.routing.clone());
    let resolution = catalog.resolve_fully(config, &Ok(found), &[]).await;
    let Some(Readiness::Ready(plan)) = resolution.routes.get(name) else {
        let problems = resolution.blocking_problems().into_iter().map(|problem| problem.message);
        return Err(invalid(problems.collect::<Vec<_>>().join("; ")));
    };
    // If the route does not use a changed plugin, "nothing would change" would be true but misleading.
    let is_used = |name: &str| resolution.plugins.get(name).is_some_and(|plugin| !plugin.used_by.is_empty());
    let is_named = |name: &str| plan.plugins.iter().any(|plugin| plugin.name == name);
    let unused = candidate.settings.keys().map(String::as_str).find(|name| !is_named(name));
    if let Some(unused) = unused.or(files.into_iter().find(|name| !is_used(name))).map(brief) {
        return Err(invalid(format!("the route would not use the plugin \"{unused}\": name it as a filter")));
    }
    Ok(plan.clone())
}

fn invalid(why: String) -> Problem {
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, why)
}
