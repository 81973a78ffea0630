use feedweir_plugin::{Event, Filter, Result, Verdict, export_filter};
use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps the events of one ward.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Plugin {
    /// Without one, every event is kept.
    ward: Option<String>,
}

impl Filter for Plugin {
    fn evaluate(&self, event: &Event) -> Result<Verdict> {
        if self.ward.is_some() && event.attribute("ward") != self.ward.as_deref() {
            return Ok(Verdict::drop("it is not of this ward"));
        }
        Ok(Verdict::keep())
    }
}

export_filter!(Plugin);
feedweir_plugin::export_description!(Plugin);

#[test]
fn keeps_an_event_of_its_ward() -> Result<()> {
    let ward = Some("A".into());
    let event = Event::new("Visit", "CREATED", "v1").with_attribute("ward", "A");
    assert_eq!(Plugin { ward }.evaluate(&event)?, Verdict::keep());
    Ok(())
}
