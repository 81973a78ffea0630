//! Runs the lookups over a batch of events.

use std::collections::HashMap;

use anyhow::{Context, Result};
use indexmap::{IndexMap, IndexSet};

use super::rules::KEYS;
use super::schema::CheckedLookup;
use crate::journal::{Journal, Remembered};
use crate::model::Event;
use crate::model::text::{brief, causes};
use crate::sources::sql::connection::{Connection, refusal_code};
use crate::sources::sql::dialect::literal;

pub(super) type Answer = Vec<(String, String)>;

/// What the lookups have learned is committed with the events.
#[derive(Default)]
pub(crate) struct Learned<'a> {
    /// Each answer comes with the name of its lookup and with its key.
    pub answers: Vec<(&'a str, String, Remembered)>,
    /// These subjects are to be resent because some of their answers changed.
    pub moved: IndexMap<String, Vec<Moved<'a>>>,
    /// If true, an answer has changed on which those of any subject may depend.
    pub calls_for_recheck: bool,
}

pub(crate) struct Moved<'a> {
    pub checked: &'a CheckedLookup<'a>,
    pub before: Answer,
    pub now: Answer,
}

pub(crate) struct Lookups<'a> {
    pub all: &'a [CheckedLookup<'a>],
    pub journal: &'a Journal,
    pub source: &'a str,
    /// If true, the lookups only fill their memory: kinds do not count, and no remembered answer changes.
    pub is_filling: bool,
    /// The event at each of these places keeps the attribute of this name.
    pub pinned: HashMap<usize, String>,
}

/// A changed answer differs from the remembered one, or is the first for its key.
struct ChangedAnswer<'a> {
    checked: &'a CheckedLookup<'a>,
    key: String,
    answer: Answer,
    before: Option<Answer>,
    /// The event at this index is the first with the key. Its subject may come only from a later lookup.
    event: usize,
}

impl<'a> Lookups<'a> {
    /// An error holds up the source: no event may go on without what a filter would judge it by.
    pub async fn apply(
        &self,
        db: &mut Connection,
        events: &mut [Result<Event, String>],
    ) -> Result<Learned<'a>> {
        let mut changes = Vec::new();
        for lookup in self.all {
            let applied = self.apply_one(db, lookup, events, &mut changes).await;
            applied.with_context(|| format!("lookup \"{}\" failed", lookup.name))?;
        }
        let mut learned = Learned::default();
        for ChangedAnswer { checked, key, answer, before, event } in changes {
            let Ok(Event { subject, .. }) = &events[event] else { continue };
            learned.calls_for_recheck |= checked.lookup.recheck && before.is_some();
            if let (Some(subject), Some(before), true) = (subject, before, checked.lookup.resend) {
                let moved = Moved { checked, before, now: answer.clone() };
                learned.moved.entry(subject.clone()).or_default().push(moved);
            }
            learned.answers.push((
                checked.name,
                key,
                Remembered { subject: subject.clone(), answer, is_erased: false },
            ));
        }
        Ok(learned)
    }

    async fn apply_one(
        &self,
        db: &mut Connection,
        checked: &'a CheckedLookup<'a>,
        events: &mut [Result<Event, String>],
        changes: &mut Vec<ChangedAnswer<'a>>,
    ) -> Result<()> {
        let CheckedLookup { name, lookup, columns } = checked;
        let (mut keys, mut key_uses) = (IndexSet::<String>::new(), Vec::new());
        for (index, event) in events.iter().enumerate() {
            if let Ok(event) = event
                && !event.is_tombstone()
                && (self.is_filling || lookup.applies_to(&event.kind))
                && let Some(key) = event.value(&lookup.key).filter(|key| !key.is_empty())
            {
                let number = keys.get_index_of(key).unwrap_or_else(|| keys.insert_full(key.to_owned()).0);
                key_uses.push((index, number));
            }
        }
        if keys.is_empty() {
            return Ok(());
        }
        let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
        let mut found = ask(db, checked, &keys).await?;
        let mut memory = if lookup.remember {
            self.journal.remembered(self.source, name, &keys).await?
        } else {
            HashMap::new()
        };
        let sets_subject = columns.iter().any(|column| column == "subject");

        let mut answers: Vec<Option<Result<Answer, String>>> = vec![None; keys.len()];
        for (index, number) in key_uses {
            let (Ok(event), key) = (&mut events[index], keys[number]) else { continue };
            let answer = answers[number].get_or_insert_with(|| {
                // A database may give a purged patient's number to a new one.
                let is_same_subject = |known: &Remembered| {
                    sets_subject || event.subject.is_none() || known.subject == event.subject
                };
                // What an erasure has left stands in for a row that has gone, and is no earlier answer of one that is there.
                let is_of_use = |known: &Remembered| {
                    is_same_subject(known) && !(known.is_erased && found.contains_key(key))
                };
                let before = memory.remove(key).filter(is_of_use).map(|known| known.answer);
                let answer = found.remove(key).transpose()?.or_else(|| before.clone()).unwrap_or_default();
                let is_changed = |before: &Answer| *before != answer && !self.is_filling;
                if lookup.remember && before.as_ref().is_none_or(is_changed) {
                    let (key, answer) = (key.to_owned(), answer.clone());
                    changes.push(ChangedAnswer { checked, key, answer, before, event: index });
                }
                Ok(answer)
            });
            let pinned = self.pinned.get(&index);
            let free = answer.iter().flatten().filter(|(name, _)| Some(name) != pinned);
            free.for_each(|(name, value)| set(event, name, value));
            let about = || format!("lookup \"{name}\", for {} \"{}\",", lookup.key, brief(key));
            match answer {
                Err(why) => events[index] = Err(format!("{} failed: {why}", about())),
                Ok(_) if sets_subject && event.subject.is_none() => {
                    events[index] = Err(format!("{} found no subject", about()))
                }
                Ok(_) => {}
            }
        }
        Ok(())
    }
}

/// Returns, for each key, the first row's columns that are not null, or why the database refuses the key.
async fn ask(
    db: &mut Connection,
    checked: &CheckedLookup<'_>,
    keys: &[&str],
) -> Result<HashMap<String, Result<Answer, String>>> {
    // SQL's class 22 covers such things as a word where a number must be.
    let is_data_exception = |code: String| code.len() == 5 && code.starts_with("22");
    let (mut found, mut waiting) = (HashMap::with_capacity(keys.len()), vec![keys]);
    let mut in_tree: HashMap<String, Vec<String>> = HashMap::new();
    while let Some(keys) = waiting.pop() {
        let list: Vec<String> = keys.iter().map(|key| literal(db.engine, key)).collect();
        let rows = match db.texts(&checked.lookup.query.replace(KEYS, &list.join(","))).await {
            Err(error) if refusal_code(&error).is_some_and(is_data_exception) => {
                match keys {
                    [key] => drop(found.insert((*key).to_owned(), Err(causes(&error)))),
                    _ => waiting.extend(<[_; 2]>::from(keys.split_at(keys.len() / 2))),
                }
                continue;
            }
            rows => rows?,
        };
        for mut cells in rows.into_iter().map(Vec::into_iter) {
            let Some(key) = cells.next().flatten() else { continue };
            if checked.lookup.tree.is_some() {
                in_tree.entry(key).or_default().extend(cells.next().flatten());
                continue;
            }
            let named =
                checked.columns.iter().zip(cells).filter_map(|(name, value)| Some((name.clone(), value?)));
            found.entry(key).or_insert_with(|| Ok(named.collect()));
        }
    }
    if let Some(tree) = &checked.lookup.tree {
        let branches = tree.branches(db, in_tree.values().flatten().cloned().collect()).await?;
        for (key, rows) in in_tree {
            let answer = checked.columns.first().cloned().zip(branches.attribute(&rows));
            found.insert(key, Ok(Vec::from_iter(answer)));
        }
    }
    Ok(found)
}

pub(crate) fn set(event: &mut Event, name: &str, value: &str) {
    match name {
        "subject" => event.subject = Some(value.to_owned()),
        "uuid" => value.clone_into(&mut event.uuid),
        "kind" => event.kind = value.into(),
        _ => match event.attributes.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => value.clone_into(old),
            None => event.attributes.push((name.to_owned(), value.to_owned())),
        },
    }
}
