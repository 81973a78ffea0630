//! Says who was served or sent a subject's or a resource's entries, and when.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::formats::problem::Problem;
use crate::journal::{Fact, Hit};
use crate::model::limits::KEY_BYTES;
use crate::model::{IdHash, Recipient, StageKind, Time, ids};
use crate::supervisor::Handle;

/// What goes to one recipient within this many seconds of the first is one disclosure.
const ONE_VISIT_SECONDS: i64 = 60;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Whose {
    /// The id is a subject, or a resource's UUID.
    pub id: String,
    /// An id that is no UUID is meant in this source alone.
    pub source: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Disclosures {
    /// The oldest comes first.
    pub disclosures: Vec<Disclosed>,
    /// These say what the list may lack.
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Disclosed {
    /// This is an Atom client's name, `anyone` for a public feed, or `sink:NAME`, `reader:NAME` or `sync:NAME`.
    pub to: String,
    /// This client asked for the reader's entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// It is empty for the rows that a child sends its parent.
    pub route: String,
    pub at: Time,
    /// This many entries, or synced rows, went out within a minute of that time.
    pub entries: u64,
    /// They may not have arrived: the attempt failed, or feedweir crashed while it was free to send them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub perhaps: bool,
    /// An id that is no UUID was this source's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Whose {
    /// Gives the id without the spaces that a paste brings along.
    pub(super) fn checked_id(&self, router: &Handle) -> Result<&str, Problem> {
        let (id, snapshot) = (self.id.trim(), router.snapshot());
        if id.is_empty() || id.len() > KEY_BYTES {
            return Err(Problem::bad_request(format!("the id is empty, or has more than {KEY_BYTES} bytes")));
        }
        self.source.as_ref().map(|name| snapshot.stage_named(StageKind::Source, name)).transpose()?;
        Ok(id)
    }
}

/// Gives the hashes that an id may have been recorded under, each with its source unless it is a UUID or the
/// source is unknown.
pub(super) fn hashes_of(router: &Handle, id: &str, sources: &[String]) -> HashMap<IdHash, Option<String>> {
    let sources = sources.iter().filter(|_| !ids::is_uuid(id)).cloned().map(Some).chain([None]);
    sources.map(|source| (router.journal.ids().of_id(source.as_deref(), id), source)).collect()
}

pub(crate) async fn disclosures(router: &Handle, whose: &Whose) -> Result<Disclosures, Problem> {
    let (id, config, journal) =
        (whose.checked_id(router)?, router.snapshot().config.clone(), &router.journal);
    let sources = match &whose.source {
        Some(source) => vec![source.clone()],
        None => journal.sources().await?.into_iter().chain(config.sources.keys().cloned()).collect(),
    };
    let mut hashes = hashes_of(router, id, &sources);
    hashes.insert(journal.ids().of_id(None, id).of_deletion(), None);
    let kept_since =
        Timestamp::now().checked_sub(*config.journal.disclosure_retention).unwrap_or(Timestamp::MIN);
    let mut by_second = BTreeMap::<_, u64>::new();
    let count = |Hit { id, recipient, at_seconds, is_sure }| {
        if !recipient.is_nobody() && at_seconds >= kept_since.as_second() {
            *by_second.entry(((recipient, !is_sure, hashes[&id].clone()), at_seconds)).or_default() += 1;
        }
    };
    let is_whole = journal.visit_disclosures(&hashes.keys().copied().collect(), count).await?;

    let (mut disclosures, mut visit) = (Vec::<Disclosed>::new(), None);
    for ((who, at), entries) in by_second {
        if let Some(last) = disclosures.last_mut()
            && visit.as_ref().is_some_and(|(own, began)| *own == who && at - began < ONE_VISIT_SECONDS)
        {
            last.entries += entries;
            continue;
        }
        let ((Recipient { to, client, route }, perhaps, source), _) = visit.insert((who, at)).clone();
        let at = Timestamp::from_second(at).map_err(anyhow::Error::from)?.into();
        disclosures.push(Disclosed { to, client, route, at, entries, perhaps, source });
    }
    disclosures.sort_by(|one, other| one.at.as_str().cmp(other.at.as_str()));
    Ok(Disclosures { disclosures, notes: notes(router, is_whole).await? })
}

async fn notes(router: &Handle, is_whole: bool) -> Result<Vec<String>> {
    let since =
        router.journal.fact(Fact::AccountedSince).await?.map(Timestamp::from_microsecond).transpose()?;
    let is_unlogged = router.journal.fact::<bool>(Fact::UnloggedRestore).await?.is_some();
    let notes = [
        since.map(|since| {
            format!("Disclosures are recorded since {since:.0}, when the journal was upgraded.")
        }),
        (!is_whole).then(|| "Some disclosures are damaged, so the list may lack some.".into()),
        is_unlogged.then(|| {
            "The journal may have gone back while there was no [backup], so the list may lack some.".into()
        }),
    ];
    Ok(notes.into_iter().flatten().collect())
}
