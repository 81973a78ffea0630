use std::collections::BTreeSet;

use crate::journal::Action;
use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::formats::problem::Problem;
use crate::http::{App, JsonReply};
use crate::journal::Selection;
use crate::model::{Audience, StageKind};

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
    /// This many parked items are retried in place of a replay on their route.
    pub retried: usize,
    pub routes: BTreeSet<String>,
}

/// Routes one kept event, or those of a subject or a resource, again.
#[utoipa::path(post, path = "/admin/replay", request_body = Replay,
    responses((status = OK, description = "The events are in the log again", body = Replayed)))]
async fn replay(
    State(app): State<App>,
    Json(asked): Json<Replay>,
) -> Result<(Extension<Action>, Json<Replayed>), Problem> {
    let target = asked.route.as_ref().map(|route| format!("route:{route}")).unwrap_or_default();
    let action = Action::new("replay", target).about(asked.id.trim());
    Ok((Extension(action), record_again(&app, asked).await?))
}

async fn record_again(app: &App, Replay { id, route }: Replay) -> JsonReply<Replayed> {
    let (journal, config, id) =
        (&app.supervisor.journal, app.supervisor.snapshot().config.clone(), id.trim());
    if id.is_empty() {
        return Err(Problem::bad_request("the id is empty"));
    }
    route.as_ref().map(|name| config.route(name)).transpose().map_err(Problem::not_found)?;
    let too_many =
        || Problem::bad_request("it has too many events to replay at once: use `seek` or `backfill`");
    let mut groups = journal.groups_about(id, MOST_EVENTS).await?.ok_or_else(too_many)?;
    if let (true, Ok(id)) = (groups.is_empty(), id.parse()) {
        groups.extend(journal.group_with(id).await?.filter(|group| !group[0].is_tombstone()));
    }
    if groups.is_empty() {
        return Err(Problem::not_found(
            "no kept event has this subject, uuid or id. For a parked item's number, use `parked retry`",
        ));
    } else if groups.iter().any(|group| journal.is_marked(group)) {
        return Err(Problem::new(StatusCode::CONFLICT, "a mark withholds its events: lift that first"));
    }
    // Each copy names its routes, so that one which is added later gets the event only once.
    let (mut audience, mut routes, mut copies, mut retries) =
        (Audience::default(), BTreeSet::new(), Vec::new(), Vec::new());
    for mut group in groups {
        let asked = config.routes.iter().filter(|(name, _)| route.as_ref().is_none_or(|only| only == *name));
        let takers = asked.filter(|(name, route)| route.takes(&group[0]) && group[0].is_for(name));
        let mut names = BTreeSet::from_iter(takers.map(|(name, _)| name.clone()));
        routes.extend(names.iter().cloned());
        let parked = Selection {
            stage: Some(StageKind::Route),
            event: Some(group[0].place()),
            ..Selection::default()
        };
        let parked = journal.parked(&parked, 0, u32::MAX).await?;
        retries.extend(parked.iter().filter(|item| names.remove(&item.name)).map(|item| item.id));
        if !names.is_empty() {
            if *audience != names {
                audience = names.into();
            }
            group.iter_mut().for_each(|event| event.only_for = Some(audience.clone()));
            copies.push(group);
        }
    }
    if routes.is_empty() {
        return Err(Problem::not_found("no route that was asked about takes its events"));
    }
    let events = copies.iter().map(Vec::len).sum();
    journal.record_again(copies).await?;
    for id in &retries {
        journal.request_retry(&Selection::one(*id)).await?;
    }
    Ok(Json(Replayed { events, retried: retries.len(), routes }))
}
