//! Describes a plugin's failure, for the admin and for the plugin's author.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A trace says where a plugin failed. Its serialised form is part of the journal's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Trace {
    /// The digest of the plugin's file starts with these digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// These calls were under way, and the innermost comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<String>,
}

/// Only the sentence is for the log and the status.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{sentence}")]
pub(crate) struct Fault {
    pub sentence: String,
    pub trace: Box<Trace>,
}

impl Trace {
    /// Finds the trace of a [`Fault`] among an error's causes.
    pub fn of(error: &anyhow::Error) -> Box<Self> {
        error.downcast_ref::<Fault>().map(|fault| fault.trace.clone()).unwrap_or_default()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.stack.iter().map(|call| format!("at {call}"))
    }
}

impl From<String> for Fault {
    fn from(sentence: String) -> Self {
        Self { sentence, trace: Box::default() }
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        fault.sentence
    }
}
