//! Stores what admins have done, and which requests were refused.

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::journal::{Change, Journal, JournalContext, Write, sql};
use crate::model::text::{cut, listed};
use crate::model::{Marking, Time};

/// No route can have the name of this log, whose head numbers the rows.
const LOG: &str = "#audit";
/// Anyone can be refused, so only the newest refusals are kept. They never push out another action.
const MOST_REFUSALS: i64 = 10_000;
const DETAIL_BYTES: usize = 1000;
const NAME_BYTES: usize = 200;

#[derive(Clone, Default)]
pub(crate) struct Action {
    pub client: String,
    pub address: Option<String>,
    /// This is the name of the command that does it, wherever it was done.
    pub action: String,
    pub target: String,
    pub detail: String,
    /// The action names this subject or resource, of which only a hash is stored.
    pub about: Option<String>,
}

impl Action {
    pub const REFUSED: &str = "refused";

    /// This stands for the client where a command has worked on the journal itself.
    pub const COMMAND_LINE: &str = "(command line)";

    pub fn of_mark(marking: &Marking, is_set: bool) -> Self {
        let narrowing = marking.source.iter().map(|source| format!("only in source {source}"));
        let narrowing = listed(narrowing.chain(marking.subject.iter().map(|_| "only of one subject".into())));
        Self::new(if is_set { "mark set" } else { "mark lift" }, marking.mark.as_str())
            .with(narrowing)
            .about(&marking.id)
    }

    pub fn new(action: &str, target: impl Into<String>) -> Self {
        Self { action: action.into(), target: target.into(), ..Self::default() }
    }

    pub fn by(self, client: &str) -> Self {
        Self { client: client.into(), ..self }
    }

    pub fn with(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn about(self, id: &str) -> Self {
        Self { about: Some(id.into()), ..self }
    }
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Audited {
    pub id: i64,
    pub at: Time,
    /// The name is empty if the request was no client's. It is in brackets if there was no request.
    pub client: String,
    pub address: Option<String>,
    /// This is a command's name, or `sign-in`, `sign-out`, `refused` or `config change`.
    pub action: String,
    pub target: String,
    pub detail: String,
    /// Actions on one subject or resource have the same hash here. Its id is not stored.
    pub about: Option<String>,
}

impl Audited {
    /// Joins the target, the hash and the detail.
    pub fn what(&self) -> String {
        let about = self.about.as_ref().map(|hash| format!("on #{hash}")).unwrap_or_default();
        let named = format!("{} {about}", self.target);
        Vec::from_iter([named.trim(), &self.detail].into_iter().filter(|part| !part.is_empty())).join(": ")
    }
}

#[derive(Default)]
pub(crate) struct AuditSelection {
    pub before: Option<i64>,
    pub action: Option<String>,
    pub client: Option<String>,
    pub about: Option<String>,
}

#[async_trait]
impl Change for Action {
    async fn apply(self: Box<Self>, write: &mut Write<'_>) -> Result<()> {
        write.audit(*self).await
    }
}

impl Write<'_> {
    pub async fn audit(
        &mut self,
        Action { client, address, action, target, detail, about }: Action,
    ) -> Result<()> {
        let (id, at) = self.advance(LOG, 1).await?;
        let about = about.map(|id| self.journal.ids().of_id(None, &id).0);
        let [client, target] = [client, target].map(|name| cut(&name, NAME_BYTES).into_owned());
        let insert = "insert into audit (id, at, client, address, action, target, detail, about) \
            values ($1, $2, $3, $4, $5, $6, $7, $8)";
        let insert = sql(insert).bind(id.0).bind(at).bind(client).bind(address).bind(action).bind(target);
        insert.bind(cut(&detail, DETAIL_BYTES).into_owned()).bind(about).defer(&mut self.db).await.writing()
    }
}

impl Journal {
    /// Lists the actions that match, newest first.
    pub async fn audited(&self, selection: &AuditSelection, limit: u32) -> Result<Vec<Audited>> {
        let query = "select id, at, client, address, action, target, detail, about from audit where id < ?";
        let mut query = sql(query).bind(selection.before.unwrap_or(i64::MAX));
        for (test, value) in [(" and action = ?", &selection.action), (" and client = ?", &selection.client)]
        {
            query = value.iter().fold(query, |query, value| query.then(test).bind(value));
        }
        if let Some(id) = &selection.about {
            query = query.then(" and about = ?").bind(self.ids().of_id(None, id).0);
        }
        let rows =
            query.then(" order by id desc limit ?").bind(limit).fetch_all(self.readers()).await.reading()?;
        let audited =
            |(id, at, client, address, action, target, detail, about): (_, _, _, _, _, _, _, Option<i64>)| {
                let (at, about) = (
                    Timestamp::from_microsecond(at)?.into(),
                    about.map(|hash| format!("{:08x}", hash >> 24)),
                );
                Ok(Audited { id, at, client, address, action, target, detail, about })
            };
        rows.into_iter().map(audited).collect()
    }

    pub async fn prune_audit(&self, before_micros: i64) -> Result<()> {
        let query = sql("select id from audit where action = $1 order by id desc limit 1 offset $2");
        let query = query.bind(Action::REFUSED).bind(MOST_REFUSALS);
        let surplus: Option<i64> = query.fetch_optional(self.readers()).await.reading()?;
        let query = sql("select id from audit where at < $1 limit 1").bind(before_micros);
        if surplus.is_none() && query.fetch_optional::<i64>(self.readers()).await.reading()?.is_none() {
            return Ok(());
        }
        let mut write = self.write().await?;
        let delete = sql("delete from audit where at < $1 or action = $2 and id <= $3").bind(before_micros);
        delete.bind(Action::REFUSED).bind(surplus).defer(&mut write.db).await.writing()?;
        write.commit().await
    }
}
