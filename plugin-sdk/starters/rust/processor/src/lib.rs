use feedweir_plugin::{
    Message, Processor, Published, Reply, Result, Server, Servers, encode, export_processor,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

/// Turns an order into a lab's own JSON.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Plugin {
    /// Named in every order.
    clinic: Option<String>,
}

impl Processor for Plugin {
    fn process(
        &self,
        entry: &Published,
        record: Option<Reply>,
        servers: &Servers,
    ) -> Result<Vec<Message>> {
        let Some(record) = record else {
            return Ok(Vec::new());
        };
        let order: Value = record.json()?;
        let concept = order["concept"]["uuid"]
            .as_str()
            .ok_or("the order has no concept")?;
        let found = servers.get(Server::Destination, &format!("codes/{}", encode(concept)))?;
        if found.status == 404 {
            return Err(format!("the lab has no code for {concept}").into());
        }
        let test = &found.json::<Value>()?["code"];
        let body = json!({"order": entry.uuid, "patient": entry.subject, "test": test, "clinic": self.clinic});
        Ok(vec![Message {
            path: Some("orders".into()),
            ..Message::json(&body)?
        }])
    }
}

export_processor!(Plugin);
feedweir_plugin::export_description!(Plugin);

#[test]
fn looks_up_the_code() -> Result<()> {
    let lab = Servers::new(|_, _| Ok(Reply::new(200, r#"{"code": "HB"}"#)));
    let record = Reply::new(200, r#"{"concept": {"uuid": "21AA"}}"#);
    let entry = Published::new("Order", "CREATED", "o1");
    let messages = Plugin { clinic: None }.process(&entry, Some(record), &lab)?;
    assert_eq!(
        serde_json::from_slice::<Value>(&messages[0].body)?["test"],
        "HB"
    );
    Ok(())
}
