//! Reads the record that an entry links to, and tells one that is gone from a server that is down.

use anyhow::{Result, anyhow};
use reqwest::{Method, Response, StatusCode, header};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use url::Url;

use super::Unmade;
use crate::client::session::{Session, TooLarge};
use crate::config::{Period, Remote};
use crate::model::limits::{MIB, RECORD_BYTES};
use crate::model::text::{brief, listed};
use crate::model::{Entry, Reply, Seq, Server};
use crate::sinks::address::below;
use crate::sinks::connector::{Blame, Refusal, SinkContext};

/// To learn whether a server serves any record, so many entries before the one in doubt are tried, and as many of the newest.
const WITNESSES: usize = 3;
/// Those are looked for among so many entries.
const NEIGHBOURS: i64 = 64;

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Fetch {
    #[serde(rename = "*remote")]
    #[schemars(flatten)]
    pub remote: Remote,
    /// The entry's link of this name leads to the record.
    #[serde_inline_default("rest".into())]
    pub link: String,
    /// One request, with its reply, may take this long.
    #[serde_inline_default(Period::seconds(60))]
    timeout: Period,
}

impl Fetch {
    pub async fn try_connection(&self) -> Result<String> {
        let answer =
            Session::new(&self.remote, *self.timeout)?.try_request(Method::HEAD, &self.remote.url).await?;
        Ok(format!("{answer}; no record was read"))
    }
}

pub(super) struct Fetcher<'a> {
    fetch: &'a Fetch,
    pub session: Session<'a>,
    context: SinkContext<'a>,
}

/// Says whether a status is about what was asked for, and not about the server or the credentials.
pub(super) fn is_about_request(status: StatusCode) -> bool {
    status.is_client_error() && !matches!(status.as_u16(), 401 | 407 | 408 | 421 | 425 | 429)
}

/// Reads a reply whole, within the limit.
pub(super) async fn reply(session: &Session<'_>, response: Response) -> Result<Reply, Unmade> {
    let status = response.status().as_u16();
    let media_type =
        response.headers().get(header::CONTENT_TYPE).and_then(|own| Some(own.to_str().ok()?.to_owned()));
    let is_html = |text: &str| text.to_ascii_lowercase().contains("text/html");
    let mut headers = session.remote().headers.iter();
    let wants_html =
        headers.any(|(name, value)| name.eq_ignore_ascii_case("accept") && is_html(value.expose()));
    if response.status().is_success() && media_type.as_deref().is_some_and(is_html) && !wants_html {
        let why = "it answered with an HTML page, which is taken for a login page unless `headers` has Accept = \"text/html\"";
        return Err(Unmade::refused(Blame::Destination, anyhow!(why)));
    }
    match session.body(response, RECORD_BYTES).await {
        Ok(body) => Ok(Reply { status, media_type, body: body.into() }),
        Err(error) if error.is::<TooLarge>() => Err(Unmade::refused(
            Blame::Item,
            anyhow!("it is larger than the limit of {} MiB", RECORD_BYTES / MIB),
        )),
        Err(error) => Err(error.into()),
    }
}

/// Describes a reply that the sink must wait out. A 500 may be for this entry alone.
pub(super) async fn outage(session: &Session<'_>, response: Response) -> Unmade {
    let is_breakdown = response.status() == StatusCode::INTERNAL_SERVER_ERROR;
    let error = session.refusal(response).await;
    if is_breakdown { Unmade::refused(Blame::Destination, error) } else { error.into() }
}

impl<'a> Fetcher<'a> {
    pub fn new(fetch: &'a Fetch, context: SinkContext<'a>) -> Result<Self> {
        let mut session = Session::new(&fetch.remote, *fetch.timeout)?;
        session.is_confidential = context.sink.hides_reasons();
        Ok(Self { fetch, session, context })
    }

    /// Gives `None` if the record has been deleted.
    pub async fn record(&self, entry: &Entry) -> Result<Option<Reply>, Unmade> {
        let url = self.url_of(entry).map_err(|why| Unmade::refused(Blame::Item, anyhow!(why)))?;
        self.read(entry, &url).await.map_err(|unmade| unmade.context("cannot fetch its record".into()))
    }

    fn url_of(&self, entry: &Entry) -> Result<Url, String> {
        let (name, links) = (&self.fetch.link, &entry.body.links);
        let link = links.iter().find(|link| link.name == name).ok_or_else(|| {
            let others = listed(links.iter().map(|link| &link.name));
            format!("it has no link \"{name}\" to fetch its record by (it has: {})", brief(&others))
        })?;
        below(&self.fetch.remote.url, Server::Fetch, &link.href)
            .map_err(|why| format!("its link \"{name}\" {why}"))
    }

    pub async fn get(&self, url: &Url) -> Result<Response> {
        self.session.send(|client| client.get(url.clone())).await
    }

    /// A server that is starting, or a wrong URL, answers 404 to everything. So a 404 means "gone" only if the source says so too.
    async fn read(&self, entry: &Entry, url: &Url) -> Result<Option<Reply>, Unmade> {
        let SinkContext { journal, reads, .. } = self.context;
        let mut serves_others = false;
        loop {
            let response = self.get(url).await?;
            match response.status() {
                status if status.is_success() => return reply(&self.session, response).await.map(Some),
                StatusCode::GONE => return Ok(None),
                StatusCode::NOT_FOUND
                    if entry.body.action == "DELETED"
                        || journal.is_deleted_later(&reads.route, entry).await? =>
                {
                    return Ok(None);
                }
                status if !is_about_request(status) => return Err(outage(&self.session, response).await),
                _ => {}
            }
            let error = self.session.refusal(response).await;
            if serves_others {
                // Its DELETED may be yet to come, or a replica may be behind.
                let error =
                    error.context("the server has others, and no entry says that this one was deleted");
                return Err(Unmade::Refused(Refusal { error, blame: Blame::Item, is_timed: true }));
            }
            serves_others = self.serves_others(entry).await?;
            if !serves_others {
                let why = "no other record shows that the server is up and that `fetch.url` is right";
                return Err(Unmade::refused(Blame::Destination, error.context(why)));
            }
        }
    }

    async fn serves_others(&self, entry: &Entry) -> Result<bool> {
        let SinkContext { journal, reads, .. } = self.context;
        for last in [entry.seq, journal.entry_head(&reads.route).await?] {
            let after = Seq((last.0 - NEIGHBOURS).max(0));
            let near = journal.entries_after(&reads.route, after, usize::try_from(last.0 - after.0)?).await?;
            let may_exist =
                |other: &&Entry| other.body.action != "DELETED" && !other.is_of_same_resource(entry);
            let urls = near.items.iter().rev().filter(may_exist).filter_map(|other| self.url_of(other).ok());
            for url in Vec::from_iter(urls.take(WITNESSES)) {
                if self.get(&url).await?.status().is_success() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
