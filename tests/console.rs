use reqwest::{Method, RequestBuilder, Response};

use crate::support::site::{ADMIN_TOKEN, http};
use crate::support::*;

const PAGES: [&str; 7] =
    ["", "explain.html", "preview.html", "parked.html", "entries.html", "marks.html", "plugins.html"];
const FORMS: [&str; 5] = ["", "preview.html", "parked.html", "marks.html", "sign-out.html"];

fn request(site: &Site, method: Method, page: &str) -> RequestBuilder {
    http()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
        .request(method, site.url(&format!("/admin/{page}")))
}

async fn sign_in(site: &Site, token: &str, next: &str) -> Response {
    request(site, Method::POST, "sign-in.html")
        .form(&[("token", token), ("next", next)])
        .send()
        .await
        .unwrap()
}

async fn session(site: &Site, token: &str) -> String {
    sign_in(site, token, "").await.headers()["set-cookie"]
        .to_str()
        .unwrap()
        .split(';')
        .next()
        .unwrap()
        .to_owned()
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
    for name in PAGES {
        assert_eq!(page(&site, &cookie, name).await.0, 200, "{name}");
        for wrong in [String::new(), cookie.replace('=', "=9"), format!("feedweir_session={ADMIN_TOKEN}")] {
            assert_eq!(page(&site, &wrong, name).await.0, 401, "{name}");
        }
        assert_eq!(
            request(&site, Method::GET, name).bearer_auth("narrow").send().await.unwrap().status(),
            403
        );
    }
    assert_eq!(page(&site, &cookie, "status").await.0, 401);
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
    for name in FORMS {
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
async fn long_lists_are_paged() {
    let mut site = Site::running("").await;
    site.db
        .insert(numbered("r", 0..120).iter().flat_map(|uuid| [Row::new(uuid), Row::new(uuid).raw("{")]))
        .await;
    site.entries(120).await;
    let cookie = session(&site, ADMIN_TOKEN).await;
    for (first, onward) in [("parked.html", "\">Next<"), ("entries.html", "\">Older<")] {
        let (mut next, mut sizes) = (Some(first.to_owned()), Vec::new());
        while let Some(name) = next {
            let (_, html) = page(&site, &cookie, &name).await;
            sizes.push(html.matches("explain.html?id=r").count());
            next = html
                .split_once(onward)
                .map(|(before, _)| before.rsplit('"').next().unwrap().replace("&amp;", "&"));
        }
        assert_eq!(sizes, [50, 50, 20]);
    }
}

#[tokio::test]
#[ignore = "needs Chromium, which tests/run installs"]
async fn in_a_browser_an_admin_finds_the_cause_previews_the_cure_and_retries() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>\"'</pre><script>alert(1)</script>";
    let say = json!(format!("say:{MARKUP}"));
    let routes = |mended: bool| {
        format!(
            "filters = ['puppet']\nsettings.puppet = {{ mended = {mended}, always = {say} }}\nexpose = ['note']\n[readers.analytics]\nroute = 'main'
             [routes.ahero]\nsources = ['app']\nfilters = ['catchment']\nsettings.catchment.pattern = 'KE%Kisumu%Ahero'"
        )
    };
    let mut site = Site::running(&routes(false)).await;
    let patient =
        |uuid: &str, place: &str| Row::new(uuid).subject("patient-1").with(json!({"catchment": place}));
    let hostile = Row::new(MARKUP).kind(MARKUP).subject("patient-1");
    site.db
        .insert([
            Row::new("patient-2").with(json!({"catchment": "KE%Kisumu%Ahero"})),
            patient("patient-1", "KE%Kisumu%Ahero Town"),
            hostile.clone().with(json!({"note": MARKUP})),
            hostile.trick(&format!("error:{MARKUP}")),
        ])
        .await;
    site.parked(1).await;
    site.routed("ahero", 4).await;
    site.reconfigure(&routes(true)).await;
    let said = succeeds(python("drive_console.py").args([&site.url("/admin/"), ADMIN_TOKEN, MARKUP])).await;
    assert_has(
        said,
        &[
            "[routes.ahero]\nsettings.catchment = { pattern = [\"KE%Kisumu%Ahero\", \"KE%Kisumu%Ahero Town\"] }",
        ],
    );
    site.parked(0).await;
    site.entries(4).await;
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
