//! Holds how far the dealings with one peer have come. It is stored as JSON, so members may only be added.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::now_millis;
use crate::model::Seq;
use crate::sync::agreement::Numbers;
use crate::sync::ledger::Role;
use crate::sync::rows::PatientWalk;
use crate::sync::wire::{Answer, Message};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::sync) struct PeerState {
    /// The journal has the same number, or the next.
    pub stamp: i64,
    pub stamped_head: Seq,
    /// The journal was in this epoch at the last turn.
    pub epoch: Seq,
    /// The last message had these numbers, answers, patients to recheck and offers.
    pub sent: Numbers,
    pub answers: Vec<Answer>,
    pub recheck: Vec<String>,
    pub offered: Vec<Offered>,
    /// It was made at this time, in milliseconds.
    pub taken_at: i64,
    /// This was the last message before the peer last turned out to be restored, or to be another.
    pub displaced: Numbers,
    /// The peer is to compare its rows too, and the last message said so.
    pub asks_comparison: bool,
    pub has_asked_comparison: bool,
    /// The events and the lifted marks up to these have been turned into looks.
    pub events: Seq,
    pub lifts: i64,
    /// All rows were last walked under the filters and the tables that have this digest.
    pub walked_under: i64,
    pub looks: VecDeque<Look>,
    /// Each of these looks is due at a time in milliseconds.
    pub later: Vec<(i64, Look)>,
    pub tasks: VecDeque<Task>,
    /// The child has asked for each of these rows again, and has failed to write it so many times.
    pub attempts: BTreeMap<String, u8>,
    /// These parked items are being tried again, and have this many more turns to get an answer.
    pub retrying: Vec<i64>,
    pub retry_turns: u8,
    /// This changes whenever the site's registered patients do.
    pub registrations: i64,
    /// This many rows that have travelled name a file.
    pub files: u64,
    pub parked_there: u64,
}

/// A look reads one row, and offers it if there is a reason to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sync) struct Look {
    pub table: String,
    pub key: String,
    pub why: Why,
    /// The application has deleted the row, which was this patient's if the event said so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted: Option<Option<String>>,
    #[serde(default, skip_serializing_if = "is_first")]
    pub attempts: u8,
}

fn is_first(attempts: &u8) -> bool {
    *attempts == 0
}

/// Of two looks at one row, the later in this list stands for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::sync) enum Why {
    /// The row may have changed, and is of interest only if the peer has it.
    IfKnown,
    /// A walk has come to the row.
    Walked,
    Changed,
    /// The row was parked at the parent.
    Retried,
    /// If the row has not changed, its hash is offered.
    Compared,
    /// The row is offered even if it has not changed.
    Wanted,
    /// The same, and all that it refers to goes with it.
    Complete,
    /// The child gives way in a conflict.
    Yielding,
    /// The child's row is to replace the parent's that has this hash.
    Overriding(i64),
    /// An erased patient's rows are to be deleted.
    Purged,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sync) struct Offered {
    #[serde(flatten)]
    pub look: Look,
    /// If the peer takes the offer, the ledger gets this hash, role and patient.
    pub hash: i64,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patient: Option<String>,
    /// The peer did not have the whole row before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_new: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_file: bool,
    /// The offer tells nothing but a hash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_question: bool,
}

/// A task gives looks, a page at a time. With `compares`, a row that has not changed is offered as a hash.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::sync) enum Task {
    Table {
        table: String,
        after: Option<String>,
        compares: bool,
    },
    Everyone {
        after: Option<String>,
        compares: bool,
    },
    Patients {
        walk: PatientWalk,
        compares: bool,
    },
    /// It finds the rows that these patients had, and that have gone or moved.
    Departed {
        patients: Vec<String>,
        after: Option<(String, String)>,
    },
    Tombstones {
        after: Option<(String, String)>,
    },
    /// Both sides are to look at these patients.
    Recheck(Vec<String>),
}

impl Look {
    pub fn new(table: &str, key: &str, why: Why) -> Self {
        Self { table: table.into(), key: key.into(), why, deleted: None, attempts: 0 }
    }
}

impl PeerState {
    /// Gives the last message, without its offers.
    pub fn message(&self) -> Message {
        let (answers, recheck) = (self.answers.clone(), self.recheck.clone());
        let (numbers, compare) = (self.sent, self.has_asked_comparison);
        Message { numbers, answers, recheck, compare, more: true, ..Message::default() }
    }

    pub fn next_due(&self) -> Option<i64> {
        self.later.iter().map(|(due, _)| *due).min()
    }

    pub fn has_work(&self) -> bool {
        !self.looks.is_empty()
            || !self.tasks.is_empty()
            || !self.retrying.is_empty()
            || self.asks_comparison
            || self.next_due().is_some_and(|due| due <= now_millis())
    }

    pub fn is_comparing(&self) -> bool {
        self.tasks.iter().any(|task| matches!(task, Task::Tombstones { .. }))
    }
}
