//! Signing in to NATS with an NKey, or with a `.creds` file.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;

use crate::support::brokers::Broker;
use crate::support::*;

fn jwt(issuer: &KeyPair, of: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims = json!({"jti": "J", "iat": 1, "iss": issuer.public_key(), "sub": of.public_key(), "name": "n", "nats": nats});
    let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

async fn signs_in(server: &str, mut site: Site, wrong: &str, right: &str) {
    let mut nats = Broker::new("nats", false).await;
    nats.kill();
    std::fs::write(nats.dir.path().join("nats.conf"), server).unwrap();
    nats.start().await;
    let url = nats.url("nats").replace("feedweir:s3cret%2Fpass@", "");
    let sink = |line: &str| format!("[sinks.nats]\nroute = 'main'\ntype = 'nats'\nurl = '{url}'\n{line}");
    site.configure(&sink(wrong));
    assert_has(site.fails(&["check", "--connect"]), &["the server refuses the credentials"]);
    site.configure(&sink(right));
    site.db.insert(["a", "b"].map(Row::new)).await;
    site.start().await;
    site.wait_for("/sinks/nats/delivered", |count| count == 2).await;
}

#[tokio::test]
#[ignore = "needs NATS, which tests/run installs"]
async fn an_nkey_signs_in() {
    let [user, other] = [(); 2].map(|()| KeyPair::new_user());
    let server = format!("authorization {{ users = [{{ nkey: {} }}] }}", user.public_key());
    let [right, wrong] = [user, other].map(|key| format!("nkey = '{}'", key.seed().unwrap()));
    signs_in(&server, Site::new("").await, &wrong, &right).await;
}

#[tokio::test]
#[ignore = "needs NATS, which tests/run installs"]
async fn a_creds_file_signs_in() {
    let (operator, [account, system], user) =
        (KeyPair::new_operator(), [(); 2].map(|()| KeyPair::new_account()), KeyPair::new_user());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "imports": -1, "exports": -1, "wildcards": true, "conn": -1,
        "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1});
    let server = format!(
        "operator: {}\nsystem_account: {1}\nresolver: MEMORY\nresolver_preload: {{ {1}: {2}, {3}: {4} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "limits": limits})),
    );
    let (site, token) = (
        Site::new("").await,
        jwt(&account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1})),
    );
    for (name, key) in [("right", user), ("wrong", KeyPair::new_user())] {
        let text = format!(
            "\u{feff}-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
            key.seed().unwrap()
        );
        site.write(&format!("{name}.creds"), text.replace('\n', "\r\n"));
    }
    signs_in(&server, site, "credentials = 'wrong.creds'", "credentials = 'right.creds'").await;
}
