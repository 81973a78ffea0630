//! Kafka's own client.

use super::brokers::Broker;
use super::{Value, provided};

impl Broker {
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0])
    }

    /// Runs `tests/clients/Kafka.java`, and gives its lines.
    pub async fn kafka(&self, arguments: &[&str]) -> Vec<Value> {
        let mut java = tokio::process::Command::new("java");
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &provided("FEEDWEIR_TEST_KAFKA"),
            "Kafka",
            &self.address(),
        ]);
        let output = java.args(arguments).kill_on_drop(true).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
