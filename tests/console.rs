//! The console. This file has its sessions.

mod browser;
mod changes;
mod pages;

use reqwest::Method;

use crate::support::console::{request, sign_in};
use crate::support::site::ADMIN_TOKEN;
use crate::support::*;

const PAGES: &str = "./ attention.html routes.html route.html preview.html history.html sites.html new-site.html plugins.html \
    entries.html parked.html tail.html marks.html explain.html erase.html?id=a audit.html";
const FORMS: &str = "./ route.html preview.html history.html site.html new-site.html plugins.html parked.html marks.html erase.html \
    sign-out.html";

async fn session(site: &Site, token: &str) -> String {
    site.session(token).await.cookie
}

async fn page(site: &Site, cookie: &str, page: &str) -> (u16, String) {
    let reply = request(site, Method::GET, page).header("cookie", cookie).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

#[tokio::test]
async fn only_an_admins_session_opens_a_page() {
    let clients = |token: &str| {
        format!(
            "[clients.second]\ntoken = '{token}'\nscopes = ['admin']\n[clients.narrow]\ntoken = 'narrow'\nscopes = ['metrics', 'feed:main']
             [clients.far]\ntoken = 'far'\nscopes = ['admin']\nallow_from = ['127.0.0.9']"
        )
    };
    let site = Site::running(&clients("second-token")).await;
    for (token, expected) in [("wrong", 401), ("", 401), ("narrow", 403), ("far", 401)] {
        let reply = sign_in(&site, token, "").await;
        assert!(reply.status() == expected && !reply.headers().contains_key("set-cookie"), "{token}");
    }
    for (next, to) in [
        ("explain.html?id=a", "explain.html?id=a"),
        ("//elsewhere.example", "./"),
        ("marks.html?\r\nx: y", "./"),
    ] {
        let reply = sign_in(&site, ADMIN_TOKEN, next).await;
        assert_eq!(reply.headers()["location"], to);
        let cookie = reply.headers()["set-cookie"].to_str().unwrap();
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite") && !cookie.contains(ADMIN_TOKEN));
    }
    let cookie = session(&site, "second-token").await;
    for name in PAGES.split_whitespace() {
        assert_eq!(page(&site, &cookie, name).await.0, 200, "{name}");
        for wrong in [String::new(), cookie.replace('=', "=9"), format!("feedweir_session={ADMIN_TOKEN}")] {
            assert_eq!(page(&site, &wrong, name).await.0, 401, "{name}");
        }
        assert_eq!(
            request(&site, Method::GET, name).bearer_auth("narrow").send().await.unwrap().status(),
            403
        );
    }
    assert_eq!([page(&site, &cookie, "status").await.0, page(&site, "", "tail.ndjson").await.0], [401, 401]);
    site.reconfigure(&clients("another-token")).await;
    assert_eq!(page(&site, &cookie, "").await.0, 401);
}

#[tokio::test]
async fn a_form_needs_its_own_sessions_proof() {
    let site = Site::running("[clients.second]\ntoken = 'second-token'\nscopes = ['admin']").await;
    let (cookie, other) = (session(&site, ADMIN_TOKEN).await, session(&site, "second-token").await);
    let proof = async |cookie: &str| {
        page(&site, cookie, "marks.html").await.1.split("name=\"csrf\" value=\"").nth(1).unwrap()[..64]
            .to_owned()
    };
    let post = async |name: &str, cookie: &str, proof: &str| {
        let fields = [("csrf", proof), ("id", "p1"), ("mark", "access")];
        request(&site, Method::POST, name)
            .header("cookie", cookie)
            .form(&fields)
            .send()
            .await
            .unwrap()
            .status()
    };
    let (own, others) = (proof(&cookie).await, proof(&other).await);
    for name in FORMS.split_whitespace() {
        assert_eq!(
            [post(name, &cookie, "").await, post(name, &cookie, &others).await, post(name, "", &own).await],
            [403, 403, 401]
        );
    }
    assert_eq!(site.get("/admin/marks").await["marks"], json!([]));
    assert_eq!(post("marks.html", &cookie, &own).await, 303);
    assert_eq!(site.get("/admin/marks").await["marks"][0]["id"], "p1");
}

#[tokio::test]
async fn signing_out_ends_that_session_for_good_and_no_other() {
    let mut site = Site::running("").await;
    let (cookie, other) = (session(&site, ADMIN_TOKEN).await, session(&site, ADMIN_TOKEN).await);
    let (_, html) = page(&site, &cookie, "marks.html").await;
    let proof = &html.split("name=\"csrf\" value=\"").nth(1).unwrap()[..64];
    request(&site, Method::POST, "sign-out.html")
        .header("cookie", &cookie)
        .form(&[("csrf", proof)])
        .send()
        .await
        .unwrap();
    site.kill();
    site.start().await;
    assert_eq!([page(&site, &cookie, "").await.0, page(&site, &other, "").await.0], [401, 200]);
    let as_ticket = format!("sign-in.html?ticket={}", cookie.split_once('=').unwrap().1);
    assert_eq!(page(&site, "", &as_ticket).await.0, 401);
}
