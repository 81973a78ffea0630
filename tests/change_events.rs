//! What FerroEHR's manual promises of its change feed, sentence by sentence, held against feedweir's.

use reqwest::Method;

use crate::support::ferroehr::*;
use crate::support::*;

/// EHR n has committed composition 100 + n, for each n from 1.
async fn with_commits(count: u64) -> (Cdr, Site) {
    with_top("", count).await
}

async fn with_top(top: &str, count: u64) -> (Cdr, Site) {
    let cdr = Cdr::start().await;
    let mut site = cdr.site("").await;
    site.top += &format!("\n{top}");
    site.configure("atom.page_size = 1");
    (1..=count).for_each(|n| drop(cdr.lock().commit(Some(n), [composition(100 + n)])));
    site.start().await;
    cdr.settle(&site).await;
    (cdr, site)
}

const SHORT_RETENTION: &str = "[journal]\nentry_retention = '1ms'";
const READER: &str = "[readers.r]\nroute = 'main'";

mod delivery_guarantees {
    use super::*;

    #[tokio::test]
    async fn no_commit_without_its_event() {
        let (_cdr, site) = with_commits(1500).await;
        let mut read = site.envelopes("?limit=1000").await;
        site.ack("bridge", "", &read[999]["seq"]).await;
        read.extend(site.envelopes("?limit=1000").await);
        assert_eq!(firsts(&read), Vec::from_iter(101..=1600));
    }

    #[tokio::test]
    async fn every_commit_writes_its_event_in_the_same_transaction_as_the_change() {
        let mut site = Site::running(READER).await;
        site.db.run("begin; create table patient (uuid text); insert into patient values ('p')").await;
        site.db.insert([Row::new("p")]).await;
        assert!(site.events("r", "").await.is_empty());
        site.db.run("commit").await;
        assert_eq!(uuids(&site.events("r", "?wait=60").await), ["p"]);
    }

    #[tokio::test]
    async fn a_rolled_back_commit_writes_none() {
        let mut site = Site::running(READER).await;
        site.db.run("begin").await;
        site.db.insert([Row::new("rolled-back")]).await;
        site.db.run("rollback").await;
        site.db.insert([Row::new("committed")]).await;
        assert_eq!(uuids(&site.events("r", "?wait=60").await), ["committed"]);
    }

    #[tokio::test]
    async fn ordered_without_gaps() {
        let (cdr, site) = with_commits(1).await;
        for vo in [102, 103] {
            cdr.lock().roll_back();
            cdr.lock().commit(Some(1), [composition(vo)]);
        }
        cdr.settle(&site).await;
        assert_eq!(firsts(&site.envelopes("").await), [101, 102, 103]);
    }

    #[tokio::test]
    async fn each_row_gets_a_sequence_number() {
        let (_cdr, site) = with_commits(3).await;
        assert!(site.envelopes("").await.iter().map(|event| event["seq"].as_i64().unwrap()).eq(1..=3));
    }

    #[tokio::test]
    async fn the_feed_serves_the_rows_after_a_readers_cursor_in_seq_order() {
        let (_cdr, site) = with_commits(4).await;
        site.ack("bridge", "", &json!(2)).await;
        assert_eq!(firsts(&site.envelopes("").await), [103, 104]);
    }

    on!(a_reader_never_acknowledges_past_a_row_that_becomes_visible_later: postgres, mysql);
    async fn a_reader_never_acknowledges_past_a_row_that_becomes_visible_later(engine: Engine) {
        let mut site = Site::on(engine, READER).await;
        site.start().await;
        let mut slow = site.db.session().await;
        slow.run("begin").await;
        slow.insert([Row::new("drew the lower id")]).await;
        site.db.insert([Row::new("quick")]).await;
        assert_eq!(site.ack("r", "", &site.events("r", "?wait=60").await[0]["seq"]).await, 204);
        slow.run("commit").await;
        assert_eq!(uuids(&site.events("r", "?wait=60").await), ["drew the lower id"]);
    }

    #[tokio::test]
    async fn at_least_once() {
        let (_cdr, mut site) = with_commits(2).await;
        let read = site.envelopes("").await;
        site.kill();
        site.start().await;
        assert_eq!((read.len(), site.envelopes("").await), (2, read));
    }

    #[tokio::test]
    async fn the_cursor_moves_only_when_the_reader_acknowledges() {
        let (_cdr, mut site) = with_commits(2).await;
        site.envelopes("").await;
        assert_eq!(site.get("/admin/status").await["readers"]["bridge"]["lag"], 2);
        site.ack("bridge", "", &json!(1)).await;
        site.kill();
        site.start().await;
        assert_eq!(site.get("/admin/status").await["readers"]["bridge"]["lag"], 1);
    }

    #[tokio::test]
    async fn a_reader_that_stops_before_acknowledging_reads_the_same_contribution_ids_again() {
        let (cdr, site) = with_commits(0).await;
        let upstream = cdr.lock().commit(Some(1), [composition(1), composition(2)]);
        cdr.settle(&site).await;
        for _ in 0..2 {
            assert_eq!(
                each(&site.envelopes("").await, "contribution_id"),
                [upstream["contribution_id"].as_str().unwrap()]
            );
        }
    }

    #[tokio::test]
    async fn phi_free_envelopes() {
        let mut site = Site::running(READER).await;
        site.db.insert([Row::new("p").with(json!({"name": "a name"}))]).await;
        assert!(!site.events("r", "?wait=60").await[0].to_string().contains("a name"));
    }

    #[tokio::test]
    async fn an_event_carries_ids_version_numbers_and_metadata() {
        let (cdr, site) = with_commits(1).await;
        let mut upstream = cdr.lock().outboxes[CLINICAL].rows[0].clone();
        upstream["versions"][0]["links"] = json!({});
        assert_eq!(site.envelopes("").await, [upstream]);
    }

    #[tokio::test]
    async fn to_read_the_clinical_content_a_consumer_calls_the_rest_api() {
        let (cdr, site) =
            with_top("[plugins.openehr]\nsettings = { api = '/api', extensions = '/ext' }", 0).await;
        site.write("feeds.json", include_str!("../config/ferroehr/feeds.json"));
        site.reconfigure("feeds = 'feeds.json'").await;
        cdr.lock().commit(Some(1), [composition(2)]);
        assert_eq!(
            site.envelopes("?wait=60").await[0]["versions"][0]["links"]["rest"],
            format!("/api/ehr/{}/composition/{}", id(1), id(2))
        );
    }

    #[tokio::test]
    async fn commits_never_wait_on_a_reader() {
        let (cdr, site) = with_commits(1).await;
        // The reader acknowledges nothing, and sits in a long poll of the empty domain throughout.
        let poll = site.admin(Method::GET, &reader_path("bridge", "?domain=party&wait=300"));
        let poll = tokio::spawn(poll.send());
        (2..=2500).for_each(|n| drop(cdr.lock().commit(Some(n), [composition(100 + n)])));
        cdr.settle(&site).await;
        assert!(!poll.is_finished(), "the commits went through only once the reader had let go");
        assert_eq!(cdr.lock().outboxes[CLINICAL].cursor, 2500);
        assert_eq!(site.get("/admin/status").await["readers"]["bridge"]["cursor"], 0);
    }

    #[tokio::test]
    async fn a_reader_that_is_down_loses_nothing_inside_the_retention_window() {
        let (_cdr, mut site) = with_top("[journal]\nentry_retention = '1h'", 3).await;
        let top = std::mem::replace(&mut site.top, "[journal]\nentry_retention = '1h'".into());
        for top in [site.top.clone(), top] {
            site.stop().await;
            site.top = top;
            site.configure("");
            site.start().await;
            site.wait_for("/journal/entries_held_by", Value::is_array).await;
        }
        assert_eq!(firsts(&site.envelopes("").await), [101, 102, 103]);
    }

    #[tokio::test]
    async fn the_prune_deletes_a_row_only_once_it_is_old_and_at_or_below_every_active_readers_cursor() {
        let (_cdr, site) = with_top(&format!("{SHORT_RETENTION}\n{READER}"), 5).await;
        site.ack("bridge", "", &json!(4)).await;
        site.ack("r", "", &json!(2)).await;
        site.wait_for("/journal/entries_held_by", |held| *held == json!(["reader:r"])).await;
        site.ok(&["seek", "bridge", "0"]);
        assert_eq!(firsts(&site.envelopes("").await), [103, 104, 105]);
    }
}

mod reading_the_feed {
    use super::*;

    const CLIENTS: &str = "[readers.other]\nroute = 'main'
        [clients.bridge]\ntoken = 'b'\nscopes = ['reader:bridge']\n[clients.feed]\ntoken = 'f'\nscopes = ['feed:main', 'metrics']";

    async fn both_routes(site: &Site, reader: &str, token: &str) -> [u16; 2] {
        let read = site.anonymous(&reader_path(reader, "")).bearer_auth(token).send().await.unwrap();
        let ack = site
            .request(Method::POST, &reader_path(reader, "/ack"))
            .bearer_auth(token)
            .json(&json!({"last_seq": 0}));
        [read, ack.send().await.unwrap()].map(|reply| reply.status().as_u16())
    }

    #[tokio::test]
    async fn both_routes_need_the_readers_scope_and_no_other_reaches_them() {
        let (_cdr, site) = with_top(CLIENTS, 0).await;
        for (reader, token, expected) in [
            ("bridge", "b", [200, 204]),
            ("other", "b", [403; 2]),
            ("bridge", "f", [403; 2]),
            ("bridge", "x", [401; 2]),
        ] {
            assert_eq!(both_routes(&site, reader, token).await, expected);
        }
        let with_cookie = site.anonymous(&reader_path("bridge", "")).header("cookie", "feedweir_token=b");
        assert_eq!(with_cookie.send().await.unwrap().status(), 401);
    }

    #[tokio::test]
    async fn the_admin_role_reaches_them_and_the_readers_scope_no_other_admin_route() {
        let (_cdr, site) = with_top(CLIENTS, 0).await;
        assert_eq!(both_routes(&site, "other", site::ADMIN_TOKEN).await, [200, 204]);
        for path in ["/admin/status", "/admin/marks", "/main/ws/atomfeed/x/recent"] {
            assert_eq!(site.anonymous(path).bearer_auth("b").send().await.unwrap().status(), 403);
        }
    }

    #[tokio::test]
    async fn every_read_is_one_access_record() {
        let (_cdr, site) = with_top(CLIENTS, 2).await;
        both_routes(&site, "bridge", "b").await;
        site.envelopes("?domain=party").await;
        site.wait_for_log("access: client=admin reader=bridge domain=party events=0").await;
        assert_has(
            site.log(),
            &["access: client=bridge reader=bridge domain=clinical events=2 first_seq=1 last_seq=2"],
        );
        assert_eq!(site.log().matches("access: ").count(), 2);
    }

    #[tokio::test]
    async fn a_read_answers_200_with_at_most_limit_events_and_an_empty_list_when_there_are_none() {
        let (_cdr, site) = with_commits(101).await;
        for (query, count) in [("", 100), ("?limit=1", 1), ("?limit=1000", 101), ("?domain=party", 0)] {
            assert_eq!(site.envelopes(query).await.len(), count);
        }
    }

    #[tokio::test]
    async fn a_read_moves_no_cursor() {
        let (_cdr, site) = with_commits(2).await;
        assert_eq!(
            [firsts(&site.envelopes("?limit=1").await), firsts(&site.envelopes("?limit=1").await)],
            [[101], [101]]
        );
    }

    #[tokio::test]
    async fn the_acknowledgement_takes_last_seq_and_answers_204_once_the_cursor_is_there() {
        let (_cdr, site) = with_commits(2).await;
        assert_eq!(site.ack("bridge", "", &json!(2)).await, 204);
        assert!(site.envelopes("").await.is_empty());
    }

    #[tokio::test]
    async fn acknowledging_the_current_cursor_again_is_a_204_too() {
        let (_cdr, site) = with_commits(1).await;
        for last in [0, 0, 1, 1] {
            assert_eq!(site.ack("bridge", "", &json!(last)).await, 204);
        }
    }

    #[tokio::test]
    async fn a_last_seq_below_the_cursor_or_above_the_highest_row_answers_409_and_moves_nothing() {
        let (_cdr, site) = with_top(READER, 3).await;
        for reader in ["bridge", "r"] {
            site.ack(reader, "", &json!(2)).await;
            for last in [-1, 1, 4, i64::MAX] {
                assert_eq!(site.ack(reader, "", &json!(last)).await, 409);
            }
            assert_eq!(site.events(reader, "").await.len(), 1);
        }
    }

    #[tokio::test]
    async fn an_unknown_or_inactive_reader_answers_404_on_both_routes() {
        let (_cdr, site) = with_commits(2).await;
        site.reconfigure(READER).await;
        site.ack("r", "", &json!(1)).await;
        site.reconfigure("").await;
        for reader in ["r", "unknown"] {
            assert_eq!(both_routes(&site, reader, site::ADMIN_TOKEN).await, [404, 404]);
        }
        site.reconfigure(READER).await;
        assert_eq!(uuids(&site.events("r", "").await), [id(102)]);
    }

    async fn with_both_domains(top: &str) -> Site {
        let (cdr, site) = with_top(top, 0).await;
        for (ehr, vo, kind) in [
            (None, 1, "PERSON"),
            (Some(9), 2, "COMPOSITION"),
            (None, 3, "PERSON"),
            (Some(9), 4, "COMPOSITION"),
        ] {
            cdr.lock().commit(ehr, [version(vo, kind, "249", None)]);
            cdr.settle(&site).await;
        }
        site
    }

    #[tokio::test]
    async fn each_domain_has_its_own_cursor_for_each_reader() {
        let site = with_both_domains("").await;
        assert_eq!(site.ack("bridge", "?domain=party", &json!(4)).await, 409);
        assert_eq!(site.ack("bridge", "?domain=clinical", &json!(4)).await, 204);
        assert_eq!(firsts(&site.envelopes("?domain=party").await), [1, 3]);
    }

    #[tokio::test]
    async fn clinical_is_the_default_and_party_reads_the_commits_whose_ehr_id_is_null() {
        let site = with_both_domains(READER).await;
        assert_eq!(firsts(&site.envelopes("").await), [2, 4]);
        assert_eq!(site.envelopes("?domain=party").await[0].get("ehr_id"), Some(&Value::Null));
        assert_eq!([site.events("r", "").await.len(), site.events("r", "?domain=party").await.len()], [4, 0]);
    }

    #[tokio::test]
    async fn a_reader_that_never_reads_one_of_the_two_holds_the_prune_back() {
        let site = with_both_domains(SHORT_RETENTION).await;
        site.ack("bridge", "", &json!(4)).await;
        site.wait_for("/journal/entries_held_by", |held| *held == json!(["reader:bridge"])).await;
        assert_has(site.ok(&["status"]), &["old entries are not pruned yet because of reader:bridge"]);
        site.ack("bridge", "?domain=party", &json!(3)).await;
        site.wait_for("/journal/entries_held_by", |held| *held == json!([])).await;
    }
}

mod what_the_feed_leaves_out {
    use super::*;

    #[tokio::test]
    async fn a_commit_to_an_ehr_under_a_restriction_or_an_objection_writes_no_event() {
        let (cdr, site) = with_commits(0).await;
        let marks = [(1, "restriction"), (2, "objection"), (3, "access")];
        for (ehr, mark) in marks {
            site.ok(&["mark", "set", &id(ehr), mark]);
            cdr.lock().commit(Some(ehr), [composition(100 + ehr)]);
        }
        cdr.settle(&site).await;
        for (ehr, mark) in marks {
            site.ok(&["mark", "lift", &id(ehr), mark]);
        }
        assert_eq!(firsts(&site.envelopes("").await), [103]);
        site.wait_for("/sources/app/unrecorded", |count| count == 2).await;
    }

    #[tokio::test]
    async fn a_read_leaves_out_the_rows_of_a_marked_ehr_or_of_a_commit_that_touched_a_marked_object() {
        let (cdr, site) = with_top(READER, 3).await;
        cdr.lock().commit(Some(4), [composition(104), version(204, "FOLDER", "251", None)]);
        cdr.lock().commit(Some(4), [composition(105)]);
        cdr.settle(&site).await;
        for (marked, mark) in [(1, "restriction"), (2, "objection"), (3, "access"), (204, "access")] {
            site.ok(&["mark", "set", &id(marked), mark]);
        }
        assert_eq!(firsts(&site.envelopes("?limit=1").await), [105]);
        assert_eq!(uuids(&site.events("r", "?limit=1").await), [id(105)]);
        let subjects: Vec<_> =
            site.feed("composition").entries(5).await.into_iter().map(|entry| entry.subject).collect();
        assert_eq!(subjects, [None, None, None, None, Some(id(4))]);
    }

    #[tokio::test]
    async fn such_a_row_is_served_once_the_mark_is_lifted_as_long_as_the_cursor_has_not_passed_it() {
        let (_cdr, site) = with_commits(3).await;
        for verb in ["set", "lift"] {
            for ehr in [1, 3] {
                site.ok(&["mark", verb, &id(ehr), "access"]);
            }
            assert_eq!(site.ack("bridge", "", &json!(2)).await, 204);
        }
        assert_eq!(firsts(&site.envelopes("").await), [103]);
    }
}
