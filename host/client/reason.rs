//! Finds the reason in the body of a refusal.

use serde_json::Value;

/// Servers put the reason at these JSON pointers.
const POINTERS: [&str; 3] = ["/detail", "/message", "/error_description"];

/// Returns the reason as one line. A body of no known form is its own reason.
pub(super) fn in_body(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let named = POINTERS.into_iter().find_map(|place| json.pointer(place)?.as_str()).map(String::from);
    // A list of errors beside the message says what the message only sums up.
    let named = named.filter(|_| json.get("errors").is_none()).or_else(|| fhir_issues(&json));
    let text = named.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned());
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Joins the issues of an `OperationOutcome`, the errors first.
fn fhir_issues(outcome: &Value) -> Option<String> {
    let mut issues: Vec<&Value> = outcome["issue"].as_array()?.iter().collect();
    issues.sort_by_key(|issue| issue["severity"] != "error" && issue["severity"] != "fatal");
    let texts =
        issues.iter().filter_map(|issue| issue["diagnostics"].as_str().or(issue["details"]["text"].as_str()));
    Some(Vec::from_iter(texts).join("; ")).filter(|text| !text.is_empty())
}
