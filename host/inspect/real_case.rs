//! Gives what a plugin was called with for a real event, as a case for `plugin test`.

use std::path::PathBuf;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::config::Settings;
use crate::formats::json::Links;
use crate::formats::problem::Problem;
use crate::model::text::brief;
use crate::model::{Entry, Event, Role};
use crate::publishing::{Outgoing, ParkedOutgoing};
use crate::routing::feed_rule;
use crate::supervisor::Handle;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct WantedCase {
    /// The id is a parked item's or an event's.
    id: String,
    /// The case has the settings of the plugin whose file has this name.
    plugin: String,
    /// The settings and the feed are those of this route, and by default of the one that parked the event or
    /// the first that has the plugin.
    route: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct RealCase {
    /// Each case lacks its `name` and its `expect`. Events that were committed together give one each.
    #[schema(value_type = Vec<Object>)]
    pub cases: Vec<Map<String, Value>>,
    /// The plugin also gets the settings in this file.
    #[schema(value_type = Option<String>)]
    pub settings_file: Option<PathBuf>,
    /// These say what the cases lack.
    pub notes: Vec<String>,
}

pub(crate) async fn real_case(handle: &Handle, wanted: WantedCase) -> Result<RealCase, Problem> {
    let (journal, id) = (&handle.journal, wanted.id.trim());
    let withheld = || Problem::new(StatusCode::CONFLICT, "a mark withholds it");
    if let Ok(id) = id.parse::<uuid::Uuid>() {
        let mut group = journal.group_with(id).await?.ok_or_else(|| {
            Problem::not_found(
                "no kept event has this id: `feedweir explain` gives the ids of a subject's events",
            )
        })?;
        if journal.is_marked(&group) {
            return Err(withheld());
        }
        group.retain(|event| event.id == id);
        return of_events(handle, &group, &wanted.plugin, wanted.route.as_deref());
    }
    let number =
        id.parse().map_err(|_| Problem::bad_request("give a parked item's number, or an event's id"))?;
    let missing = || Problem::not_found(format!("there is no parked item {number}"));
    let (parked, item) = journal.parked_whole(number).await?.ok_or_else(missing)?;
    let item = item.ok_or_else(withheld)?;
    let unfit =
        || Problem::bad_request(format!("item {number} was parked by a {}, and by no plugin", parked.stage));
    match parked.stage.as_str() {
        "route" => {
            let group: Vec<Event> = serde_json::from_slice(&item).map_err(anyhow::Error::from)?;
            of_events(handle, &group, &wanted.plugin, Some(wanted.route.as_ref().unwrap_or(&parked.name)))
        }
        "sink" => match serde_json::from_slice(&item).map_err(anyhow::Error::from)? {
            ParkedOutgoing { item: Outgoing::Entry(entry), .. } => Ok(of_entry(handle, &entry, &parked.name)),
            _ => Err(unfit()),
        },
        _ => Err(unfit()),
    }
}

fn of_events(
    handle: &Handle,
    events: &[Event],
    module: &str,
    only: Option<&str>,
) -> Result<RealCase, Problem> {
    let (snapshot, mut real) = (handle.snapshot(), RealCase::default());
    let config = &snapshot.config;
    only.map(|name| config.route(name)).transpose().map_err(Problem::not_found)?;
    let plans = snapshot.plans.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
    let plans = plans.filter(|(_, plan)| events.iter().all(|event| plan.route.takes(event)));
    let mut uses = plans.flat_map(|(_, plan)| plan.plugins.iter().map(|plugin| (&plan.route, plugin)));
    let used = uses.find(|(_, plugin)| config.module_of(&plugin.name) == module);
    if used.is_none() {
        let routes = only.map_or("no route uses".into(), |name| format!("route \"{name}\" does not use"));
        real.notes.push(format!("It has no settings, since {routes} the plugin \"{}\".", brief(module)));
    }
    let settings = used.map(|(_, plugin)| real.shown(&plugin.settings));
    for event in events {
        let Event { id, source, kind, action, uuid, subject, time, title, tags, content, .. } = event;
        let given = json!({
            "id": id, "source": source, "kind": kind, "action": action, "uuid": uuid, "subject": subject,
            "time": time, "attributes": object(&event.attributes), "title": title, "links": Links(&event.links),
            "tags": tags, "content": content,
        });
        let route = used.filter(|(_, plugin)| plugin.role != Role::Filter).map(|(route, _)| route);
        let feed =
            route.and_then(|route| serde_json::from_str::<Value>(&feed_rule(route, event)?.feed.config).ok());
        let expose = route.map(|route| &route.expose);
        let case = json!({"settings": settings, "feed": feed, "expose": expose, "event": present(given)});
        real.cases.push(present(case));
    }
    Ok(real)
}

fn of_entry(handle: &Handle, entry: &Entry, sink: &str) -> RealCase {
    let (config, mut real) = (handle.snapshot().config.clone(), RealCase::default());
    let sink = config.sinks.get(sink);
    let settings =
        sink.and_then(|sink| Some(config.own_settings(&sink.processor.as_ref()?.name, [&sink.settings])));
    let settings = settings.map(|settings| real.shown(&settings));
    if sink.is_some_and(|sink| sink.fetch.is_some()) {
        real.notes.push("Add its `record`, and any `replies`: feedweir keeps neither.".into());
    }
    let Entry { id, subject, time, body, .. } = entry;
    let tags = Vec::from_iter(body.tags.iter().map(|tag| &tag.value));
    let given = json!({
        "id": id, "kind": body.kind, "action": body.action, "uuid": body.uuid, "subject": subject, "time": time,
        "attributes": object(&body.attributes), "title": body.title, "category": body.category,
        "links": Links(&body.links), "tags": tags, "content": body.content,
    });
    real.cases.push(present(json!({"settings": settings, "entry": present(given)})));
    real
}

impl RealCase {
    /// Returns the settings that are neither secret nor in a file.
    fn shown(&mut self, settings: &Settings) -> Map<String, Value> {
        let open = settings.open();
        for secret in settings.keys().filter(|key| !open.contains_key(*key)) {
            self.notes
                .push(format!("Add the setting \"{}\", which comes from the environment.", brief(secret)));
        }
        self.settings_file = settings.file.as_ref().map(|file| file.path.clone());
        open
    }
}

fn object(pairs: &[(String, String)]) -> Map<String, Value> {
    pairs.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect()
}

/// Leaves out an object's members that are null or have no items.
fn present(object: Value) -> Map<String, Value> {
    let Value::Object(mut members) = object else { return Map::new() };
    members.retain(|_, value| ![json!(null), json!([]), json!({})].contains(value));
    members
}
