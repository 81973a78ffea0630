/// Turns a value into one word of a dotted name, by FerroBRIDGE's rule.
pub(crate) fn name_part(value: Option<&str>) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    value.filter(|value| !value.is_empty()).unwrap_or("-").chars().map(safe).collect()
}
