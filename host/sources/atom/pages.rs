//! Fetches a feed's pages, and checks their links.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{StatusCode, header};
use url::Url;

use super::AtomSource;
use crate::client::session::{SMALL_REPLY_BYTES, Session};
use crate::formats::atom::{ID_PREFIX, MARKER_HEADER};
use crate::formats::atom_parser::{PageEntry, ParsedPage};
use crate::model::FeedEpoch;
use crate::model::limits::PAGE_BYTES;

pub(super) struct Pages<'a> {
    source: &'a AtomSource,
    session: Session<'a>,
    /// Each category's newest page is kept with its URL and its `ETag`, since it is asked for again and again.
    newest: HashMap<Option<String>, (Url, header::HeaderValue, FetchedPage)>,
}

/// A larger page is fetched again, so that memory stays bounded.
const KEPT_PAGE_BYTES: usize = crate::model::limits::MIB;

#[derive(Clone)]
pub(super) struct FetchedPage {
    /// ICT4H's server gives an empty feed the number 0.
    pub number: u64,
    pub previous: Option<u64>,
    pub next: Option<u64>,
    pub entries: Vec<PageEntry>,
    pub bytes: usize,
    pub epochs: Vec<FeedEpoch>,
}

impl<'a> Pages<'a> {
    pub fn new(source: &'a AtomSource) -> Result<Self> {
        let open = if source.follow_redirects { Session::following_redirects } else { Session::new };
        Ok(Self { source, session: open(&source.remote, *source.timeout)?, newest: HashMap::new() })
    }

    /// Fetches a page by its number, or else the newest. Returns None if the server has no such page.
    pub async fn get(&mut self, category: Option<&str>, number: Option<u64>) -> Result<Option<FetchedPage>> {
        let name = number.map_or("recent".into(), |number| number.to_string());
        let url = self.url_of(category, &name);
        self.fetch(category.map(String::from), &url, number).await.with_context(|| format!("page \"{name}\""))
    }

    fn url_of(&self, category: Option<&str>, name: &str) -> Url {
        let mut url = self.source.remote.url.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            match category {
                Some(category) => path.pop_if_empty().extend([category, name]),
                None => path.pop().push(name),
            };
        }
        url
    }

    /// Tells a parent that is a feedweir that its page lacks this entry, so that its own admin hears of it.
    pub async fn report_lost(&self, category: Option<&str>, number: u64, epoch: i64, entry: &str) {
        let (url, marker) = (self.url_of(category, &number.to_string()), format!("{epoch} {entry}"));
        if entry.starts_with(ID_PREFIX) {
            let _ = self.session.send(|client| client.head(url.clone()).header(MARKER_HEADER, &marker)).await;
        }
    }

    async fn fetch(
        &mut self,
        category: Option<String>,
        url: &Url,
        asked: Option<u64>,
    ) -> Result<Option<FetchedPage>> {
        let kept = self.newest.get(&category).filter(|(own, ..)| own == url);
        let get = |client: &reqwest::Client| {
            let request = client.get(url.clone()).header(header::ACCEPT, "application/atom+xml");
            kept.into_iter().fold(request, |request, (_, tag, _)| request.header(header::IF_NONE_MATCH, tag))
        };
        let response = self.session.send(get).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_MODIFIED if let Some((.., page)) = kept => return Ok(Some(page.clone())),
            StatusCode::NOT_FOUND | StatusCode::GONE => return Ok(None),
            // ICT4H's server reports a missing page as an internal error.
            status @ StatusCode::INTERNAL_SERVER_ERROR => {
                let body = self.session.body(response, 16 * SMALL_REPLY_BYTES).await.unwrap_or_default();
                let is_missing = String::from_utf8_lossy(&body).contains("feed does not exist");
                ensure!(is_missing, "it answered {status}");
                return Ok(None);
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let refusal = self.session.refusal(response).await;
                return Err(refusal.context("the credentials in `auth` are missing or refused"));
            }
            _ => return Err(self.session.refusal(response).await),
        }
        let tag = response.headers().get(header::ETAG).cloned();
        let body = self.session.body(response, PAGE_BYTES).await?;
        let ParsedPage { via, previous, next, entries, epochs } = ParsedPage::parse(&body)?;
        let number_in = |link: Option<String>| link.map(|link| page_number(url, &link)).transpose();
        let (previous, next) = (number_in(previous)?, number_in(next)?);
        let number =
            number_in(via)?.or(asked).context("it has no `via` link, and so no number for a marker")?;
        ensure!(asked.is_none_or(|asked| asked == number), "the server gave page {number} in its place");
        if let Some(to) = previous.filter(|to| *to >= number) {
            bail!("its archive links run in a loop: prev-archive leads to page {to}");
        }
        if let Some(to) = next.filter(|to| *to <= number) {
            bail!("its archive links run in a loop: next-archive leads to page {to}");
        }
        let page = FetchedPage { number, previous, next, entries, bytes: body.len(), epochs };
        if let Some(tag) = tag.filter(|_| next.is_none() && body.len() <= KEPT_PAGE_BYTES) {
            self.newest.insert(category, (url.clone(), tag, page.clone()));
        }
        Ok(Some(page))
    }
}

fn page_number(base: &Url, link: &str) -> Result<u64> {
    let url = base.join(link).context("it has a link that is no URL")?;
    let origin = url.origin();
    ensure!(
        origin == base.origin(),
        "it links to another host, {}, and that is not followed: if it is the same server, have it use the address in `url`",
        origin.ascii_serialization()
    );
    let number = url.path().trim_end_matches('/').rsplit('/').next().and_then(|last| last.parse().ok());
    number.context("it has an archive link that does not end in a page's number")
}
