//! Gives the usual event and the usual entry a short form, with no names of fields. These forms are part
//! of the journal's format, so a new field never goes in here: an item that has it is stored as JSON.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{Audience, Draft, Entry, Event, Link, Names, Seq, Tag, Time, Word};

/// A log holds items of this kind.
pub(crate) trait Item: Serialize + DeserializeOwned + 'static {
    type Usual<'a>: Serialize + DeserializeOwned;

    /// Returns `None` if the item has something that the short form lacks.
    fn usual(&self) -> Option<Self::Usual<'_>>;
    fn from_usual(usual: Self::Usual<'static>) -> Self;
    fn names(&self) -> Names<'_>;
    fn seq_mut(&mut self) -> &mut Seq;

    /// Gives the ids beyond its names of which the item says something.
    fn other_ids(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }

    /// The short form leaves the audience out, since a run of items shares it.
    fn audience(&self) -> Option<&Audience> {
        None
    }

    fn set_audience(&mut self, _: Option<Audience>) {}
}

/// Random ids stand side by side in both forms, and so do the texts that repeat, which packs best.
#[derive(Serialize, Deserialize)]
pub(crate) struct UsualEvent<'a> {
    seq: Seq,
    id: Uuid,
    uuid: Cow<'a, str>,
    subject: Cow<'a, Option<String>>,
    source: Cow<'a, Word>,
    kind: Cow<'a, Word>,
    action: Cow<'a, Word>,
    time: Cow<'a, Time>,
    attributes: Cow<'a, [(String, String)]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct UsualEntry<'a> {
    seq: Seq,
    event: Seq,
    id: Uuid,
    uuid: Cow<'a, str>,
    subject: Cow<'a, Option<String>>,
    source: Cow<'a, Option<Word>>,
    kind: Cow<'a, Word>,
    action: Cow<'a, Word>,
    title: Cow<'a, Word>,
    category: Cow<'a, Word>,
    time: Cow<'a, Time>,
    links: Cow<'a, [Link]>,
    tags: Vec<(Cow<'a, str>, Cow<'a, Option<String>>)>,
    attributes: Cow<'a, [(String, String)]>,
    content: Cow<'a, Option<String>>,
}

impl Item for Event {
    type Usual<'a> = UsualEvent<'a>;

    fn usual(&self) -> Option<UsualEvent<'_>> {
        let Self {
            seq,
            id,
            uuid,
            subject,
            source,
            kind,
            action,
            time,
            attributes,
            links,
            tags,
            published_on,
            unless,
            owed_to,
            only_for: _,
            late_from: None,
            title: None,
            content: None,
            from_feed: None,
            continued: false,
            envelope: None,
        } = self
        else {
            return None;
        };
        let (uuid, [source, kind, action]) = (uuid.into(), [source, kind, action].map(Cow::Borrowed));
        let (subject, time, attributes) = (Cow::Borrowed(subject), Cow::Borrowed(time), attributes.into());
        let usual = UsualEvent { seq: *seq, id: *id, uuid, subject, source, kind, action, time, attributes };
        let lists = [links.len(), tags.len(), published_on.len(), unless.len(), owed_to.len()];
        (lists == [0; 5]).then_some(usual)
    }

    fn from_usual(usual: UsualEvent<'static>) -> Self {
        let UsualEvent { seq, id, uuid, subject, source, kind, action, time, attributes } = usual;
        let (uuid, [source, kind, action]) = (uuid.into_owned(), [source, kind, action].map(Cow::into_owned));
        let (subject, time, attributes) = (subject.into_owned(), time.into_owned(), attributes.into_owned());
        Self { seq, id, uuid, subject, source, kind, action, time, attributes, ..Self::default() }
    }

    fn names(&self) -> Names<'_> {
        self.names()
    }

    fn seq_mut(&mut self) -> &mut Seq {
        &mut self.seq
    }

    fn other_ids(&self) -> impl Iterator<Item = &str> {
        self.unless.iter().filter_map(|variant| variant.subject.as_deref())
    }

    fn audience(&self) -> Option<&Audience> {
        self.only_for.as_ref()
    }

    fn set_audience(&mut self, audience: Option<Audience>) {
        self.only_for = audience;
    }
}

impl Item for Entry {
    type Usual<'a> = UsualEntry<'a>;

    fn usual(&self) -> Option<UsualEntry<'_>> {
        let Self {
            seq,
            id,
            event,
            source,
            subject,
            time,
            body,
            group: None,
            original: None,
            erased_subject: None,
        } = self
        else {
            return None;
        };
        let Draft { kind, action, uuid, title, category, links, tags, attributes, content } = body;
        let [kind, action, title, category] = [kind, action, title, category].map(Cow::Borrowed);
        let (uuid, source, [subject, content]) =
            (uuid.into(), Cow::Borrowed(source), [subject, content].map(Cow::Borrowed));
        let tags = tags.iter().map(|Tag { value, filter }| (value.into(), Cow::Borrowed(filter)));
        Some(UsualEntry {
            seq: *seq,
            event: *event,
            id: *id,
            uuid,
            subject,
            source,
            kind,
            action,
            title,
            category,
            time: Cow::Borrowed(time),
            links: links.into(),
            tags: tags.collect(),
            attributes: attributes.into(),
            content,
        })
    }

    fn from_usual(usual: UsualEntry<'static>) -> Self {
        let UsualEntry { seq, event, id, uuid, subject, source, kind, action, title, category, .. } = usual;
        let [kind, action, title, category] = [kind, action, title, category].map(Cow::into_owned);
        let (uuid, source) = (uuid.into_owned(), source.into_owned());
        let [subject, content] = [subject, usual.content].map(Cow::into_owned);
        let tags = usual.tags.into_iter();
        let tags = tags.map(|(value, filter)| Tag { value: value.into_owned(), filter: filter.into_owned() });
        let (links, attributes) = (usual.links.into_owned(), usual.attributes.into_owned());
        let body =
            Draft { kind, action, uuid, title, category, links, tags: tags.collect(), attributes, content };
        Self {
            seq,
            id,
            event,
            source,
            subject,
            time: usual.time.into_owned(),
            body,
            group: None,
            original: None,
            erased_subject: None,
        }
    }

    fn names(&self) -> Names<'_> {
        self.names()
    }

    fn seq_mut(&mut self) -> &mut Seq {
        &mut self.seq
    }
}
