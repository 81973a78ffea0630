//! Moves a cursor when an admin asks for it, or parks the entry that a sink is stuck at.

use anyhow::Result;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::cluster::lease_name;
use crate::formats::ferroehr::Domain;
use crate::formats::problem::Problem;
use crate::journal::{Cursor, CursorId, Journal};
use crate::model::{Seq, StageId, StageKind};
use crate::root_config::Config;
use crate::routing::RouteState;
use crate::sinks::{Ahead, park_next};
use crate::sources::Source;

#[derive(Clone, Copy, Deserialize, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Target {
    /// Everything up to and including this number counts as dealt with.
    Seq(Seq),
    /// What was journalled at this time or later comes next.
    #[schema(value_type = String, format = DateTime)]
    Time(Timestamp),
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Moved {
    pub from: Seq,
    pub cursor: Seq,
}

/// The stage must not be running here. If it runs on another node, revoking its lease fences it off.
pub(super) async fn seek(
    journal: &Journal,
    config: &Config,
    id: &StageId,
    target: Target,
) -> Result<Moved, Problem> {
    if id.kind == StageKind::Source {
        return rewind(journal, config, id, target).await;
    }
    let reader = config.consumers().find(|(known, _)| known == id).map(|(_, reader)| reader);
    let (cursor, head) = match reader {
        Some(reader) => (CursorId::on_entries(id, &reader.route), journal.entry_head(&reader.route).await?),
        None => (CursorId::on_events(id), journal.event_head().await?),
    };
    let seq = match (target, reader) {
        (Target::Seq(seq), _) => seq,
        (Target::Time(time), Some(reader)) => journal.entry_cursor_at(&reader.route, time).await?,
        (Target::Time(time), None) => journal.event_cursor_at(time).await?,
    };
    if !(Seq(0)..=head).contains(&seq) {
        let why = format!("{id} can be moved to a seq from 0 to {}", head.0);
        return Err(Problem::new(StatusCode::CONFLICT, why));
    }
    let has_domains = reader.is_some_and(|reader| reader.has_domains(id));
    let wrong_selectors = journal.wrong_selectors().await?;
    let (mut write, mut from) = (journal.write().await?, Seq(0));
    for domain in Domain::ALL.into_iter().filter(|domain| has_domains || *domain == Domain::default()) {
        let mut was = write.cursor(cursor.in_partition(domain.as_str())).await?;
        if id.kind == StageKind::Route {
            let mut state: RouteState = was.read()?;
            state.before_seek(write.follows_shared_cursor(id).await?.then_some(was.seq), &wrong_selectors);
            was = Cursor::with(was.seq, &state)?;
        }
        if id.kind == StageKind::Sink && Ahead::of(&was).is_some() {
            was.state.clear();
        }
        from = from.max(was.seq);
        write.save_cursor(cursor.in_partition(domain.as_str()), &Cursor { seq, ..was }).await?;
    }
    write.note_seek(cursor, from, seq).await?;
    write.revoke(&lease_name(config, id)).await?;
    write.commit().await?;
    tracing::info!("an admin moved {id} from seq {} to seq {}", from.0, seq.0);
    Ok(Moved { from, cursor: seq })
}

/// The sink must not be running here, as in [`seek`]. `error` is what it last said of the entry.
pub(super) async fn park(
    journal: &Journal,
    config: &Config,
    id: &StageId,
    seq: Seq,
    error: Option<String>,
) -> Result<(), Problem> {
    let sink = config.sinks.get(&id.name).ok_or_else(|| Problem::not_found(format!("{id} is gone")))?;
    let why = format!(
        "an admin parked it{}",
        error.map(|error| format!(", after this: {error}")).unwrap_or_default()
    );
    let mut write = park_next(journal, id, &sink.reads, seq, &why).await?.map_err(|next| {
        let now = next.map_or("has no entry waiting".into(), |next| format!("is at seq {}", next.0));
        Problem::new(
            StatusCode::CONFLICT,
            format!("nothing was parked: only the next entry can be, and {id} {now}"),
        )
    })?;
    write.revoke(&lease_name(config, id)).await?;
    write.commit().await?;
    tracing::info!("an admin parked seq {} of {id}", seq.0);
    Ok(())
}

async fn rewind(journal: &Journal, config: &Config, id: &StageId, target: Target) -> Result<Moved, Problem> {
    let Some(Source::Atom(source)) = config.sources.get(&id.name) else {
        let why = format!("{id} cannot be moved: only a source of type \"atom\" can");
        return Err(Problem::bad_request(why));
    };
    let since = match target {
        Target::Seq(Seq(0)) => None,
        Target::Seq(_) => return Err(Problem::bad_request("a feed's entries have no seq: give 0 or a time")),
        Target::Time(time) => Some(time),
    };
    let mut write = journal.write().await?;
    source.rewind(id, &mut write, since).await?;
    write.revoke(&lease_name(config, id)).await?;
    write.commit().await?;
    tracing::info!("an admin had {id} read its feed again");
    Ok(Moved { from: Seq(0), cursor: Seq(0) })
}
