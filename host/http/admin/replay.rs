use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::model::Event;

const MOST_EVENTS: usize = 10_000;

pub(crate) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(replay))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replay {
    /// The id is a subject, a resource's uuid, or an event's own id.
    pub id: String,
    /// If a route is named, no other sees the events.
    pub route: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Replayed {
    /// This many events wait for the routes.
    pub events: usize,
}

/// Routes one kept event, or those of a subject or a resource, again.
#[utoipa::path(post, path = "/admin/replay", request_body = Replay,
    responses((status = OK, description = "The events are in the log again", body = Replayed)))]
async fn replay(State(app): State<App>, Json(Replay { id, route }): Json<Replay>) -> JsonReply<Replayed> {
    let (journal, config, id) =
        (&app.supervisor.journal, app.supervisor.snapshot().config.clone(), id.trim());
    if id.is_empty() {
        return Err(Problem::bad_request("the id is empty"));
    }
    let only = route.as_ref().map(|name| Ok((name, config.route(name)?))).transpose();
    let only = only.map_err(|why: String| Problem::not_found(why))?;
    let too_many =
        || Problem::bad_request("it has too many events to replay at once: use `seek` or `backfill`");
    let mut groups = journal.groups_about(id, MOST_EVENTS).await?.ok_or_else(too_many)?;
    if let (true, Ok(id)) = (groups.is_empty(), id.parse()) {
        groups.extend(journal.group_with(id).await?.filter(|group| !group[0].is_tombstone()));
    }
    if groups.is_empty() {
        return Err(Problem::not_found("no kept event has this subject, uuid or id"));
    } else if groups.iter().any(|group| journal.is_marked(group)) {
        return Err(Problem::new(StatusCode::CONFLICT, "a mark withholds its events: lift that first"));
    }
    if let Some((name, route)) = only {
        groups.retain(|group| route.takes(&group[0]) && group[0].is_for(name));
        let audience = Arc::new(BTreeSet::from([name.clone()]));
        groups.iter_mut().flatten().for_each(|event: &mut Event| event.only_for = Some(audience.clone()));
        if groups.is_empty() {
            return Err(Problem::not_found(format!("route \"{name}\" takes none of its events")));
        }
    }
    let events = groups.iter().map(Vec::len).sum();
    journal.record_again(groups).await?;
    Ok(Json(Replayed { events }))
}
