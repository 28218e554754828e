//! The page, as a user sees it.

use fantoccini::key::Key;
use rustix::process::Signal;
use serde_json::json;
use setpoint_reconcile::Method;

use crate::api::{CONFIG_MAPS, DEPLOYMENTS, PODS, WIDGETS, deployment, new_image};
use crate::browser::Browser;
use crate::process::eventually;
use crate::stage::{BINDINGS, Stage, stuck_deployment};

const WEB: &str = "#/objects/deployments.apps/default/web";

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver"]
async fn a_rollout_is_followed_live() {
    let stage = Stage::new("").await;
    let console = stage.console("").await;
    let browser = Browser::open(&console.link(0).await).await;
    browser.shows("h1", "Everything has converged").await;
    let mut web = deployment("web", 3);
    web["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    stage.api.create(DEPLOYMENTS, web).await;
    browser.click(&format!("a[href='{WEB}']")).await;
    browser.has(3, ".tree .cell .converged").await;
    browser.evaluate("window.wasNotReloaded = true").await;

    let mut known = stage.api.column(PODS, "/metadata/name").await;
    // The test opens each new pod's gate, and so sets the pace.
    let mut change = new_image("shop/web:2");
    change["spec"]["template"]["spec"]["readinessGates"] = json!([{"conditionType": "example.com/go"}]);
    stage.api.patch(&format!("{DEPLOYMENTS}/web"), change).await;
    for done in 0..3 {
        let progress = ["1 of 3 updated", "2 of 3 updated", "3 of 3 available"][done];
        browser.shows(".tree .box[aria-current]", progress).await;
        browser.shows(".message", "The readiness gate example.com/go is not true.").await;
        browser
            .shows(".tree .box[aria-label*='shop/web:1'][aria-label^=ReplicaSet]", &format!("of {}", 3 - done))
            .await;
        browser.shows(".tree .box[aria-label*='shop/web:2']", &format!("{done} of {} available", done + 1)).await;
        let pod = eventually("a new pod", async || {
            let mut names = stage.api.column(PODS, "/metadata/name").await.into_iter();
            names.find(|name| !known.contains(name))
        })
        .await;
        browser.has(1, &format!(".tree .cell[href$='/{pod}'] .progressing")).await;
        let open = json!({"status": {"conditions": [{"type": "example.com/go", "status": "True"}]}});
        stage.api.patch(&format!("{PODS}/{pod}/status"), open).await;
        known.push(pod);
    }
    browser.shows(".subject .badge", "Converged").await;
    browser.has(3, ".tree .cell").await;

    browser.click("a[href='#/charts']").await;
    browser.shows(".times tbody tr:first-child th", "Deployment").await;
    browser.shows(".times tbody tr:first-child td:nth-child(3)", "2").await;
    assert_eq!(browser.evaluate("window.wasNotReloaded").await, true);
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver"]
async fn a_stuck_rollout_shows_its_cause_until_it_is_mended() {
    let mut stage = Stage::new("").await;
    stage.api.create(DEPLOYMENTS, stuck_deployment("web", 2)).await;
    let mut console = stage.console("-A").await;
    let browser = Browser::open(&console.link(0).await).await;
    browser.shows(".trouble .message", "The PersistentVolumeClaim orders does not exist.").await;
    browser.shows("h1", "1 object has not converged").await;
    browser.shows(".trouble .advice", "Create it, or remove the reference.").await;
    browser.click(".trouble h3 a").await;
    browser.has(2, ".tree .cell .failing").await;
    browser.shows(".subject .badge", "Stuck").await;
    browser.shows(".chain li", "and 1 more").await;

    stage.api.merge(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"template": {"spec": {"volumes": null}}}})).await;
    browser.shows(".subject .badge", "Converged").await;
    browser.has(0, ".trouble").await;

    stage.server.stop(Signal::KILL).await;
    browser.shows("[role=alert]", "Out of contact since").await;
    console.process.stop(Signal::INT).await;
    browser.shows("[role=alert]", "The console has stopped").await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver"]
async fn a_user_without_rights_sees_nothing_and_nor_does_one_who_has_lost_them() {
    let stage = Stage::new("").await;
    stage.api.create(DEPLOYMENTS, stuck_deployment("payroll", 1)).await;
    let console = stage.console("--as=alice").await;
    let browser = Browser::open(&console.link(0).await).await;
    let sees_nothing = async || {
        for place in ["#/", "#/workloads", "#/charts", "#/objects/deployments.apps/default/payroll?tab=history"] {
            browser.go(place).await;
            browser.client.refresh().await.unwrap();
            browser.shows("h1", "You may not read the namespace default").await;
            assert!(!browser.text().await.contains("payroll"));
        }
    };
    sees_nothing().await;

    stage.admit("alice").await;
    browser.shows("h1", "payroll").await;
    browser.shows("footer", "You may not watch").await;
    stage.api.send(Method::DELETE, &format!("{BINDINGS}/alice"), None).await.unwrap();
    browser.shows("h1", "You may not read the namespace default").await;
    sees_nothing().await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver"]
async fn markup_stays_text_and_nothing_is_fetched_from_elsewhere() {
    // No slash, so that it can be a name too.
    const MARKUP: &str = "\"'><img src=planted onerror=\"window.planted=1\"><b id=planted>";
    let stage = Stage::new("").await;
    stage.define_widgets().await;
    stage.create_widget(json!({"name": "one"})).await;
    stage.report("one", "False", MARKUP, MARKUP).await;
    let mut web = deployment("web", 1);
    web["spec"]["template"]["spec"]["containers"][0]["image"] = MARKUP.into();
    stage.api.create(DEPLOYMENTS, web).await;
    // A server takes no markup in an object's own labels, but does in those of a custom object's template.
    let labels = |value: &str| json!({"spec": {"template": {"metadata": {"labels": {MARKUP: value}}}}});
    for value in ["plain", MARKUP] {
        stage.api.merge(&format!("{WIDGETS}/one?fieldManager=%3Cb%3E"), labels(value)).await;
    }
    let roles = BINDINGS.replace("rolebindings", "roles");
    stage.api.create(&roles, json!({"metadata": {"name": MARKUP, "labels": {"a": "b"}}})).await;

    let console = stage.console("").await;
    let browser = Browser::open(&console.link(0).await).await;
    browser
        .evaluate("window.violations = 0, addEventListener('securitypolicyviolation', () => window.violations++)")
        .await;
    let is_inert = "!window.planted && !document.querySelector('main img, #planted') && window.violations === 0";
    for (place, selector) in [
        ("#/", ".message"),
        ("#/workloads", "td"),
        (WEB, ".tree title"),
        ("#/objects/widgets.example.com/default/one?tab=history", ".change h3"),
        ("#/workloads?q=a%3Db", "th"),
    ] {
        browser.go(place).await;
        browser.shows(selector, MARKUP).await;
        assert_eq!(browser.evaluate(is_inert).await, true, "{place}");
    }
    browser.click("tbody a").await;
    browser.shows("h1", MARKUP).await;

    // As another server might send it.
    let forge = "const real = fetch; window.fetch = async (...request) => {
        const response = await real(...request);
        return response.status === 200 ? new Response((await response.text()).replace('[[\"a\",\"b\"]]', arguments[0])) : response;
    }; location.hash += '?tab=history'";
    browser.client.execute(forge, vec![json!([[MARKUP, MARKUP]]).to_string().into()]).await.unwrap();
    browser.shows(".labels a", &format!("{MARKUP}={MARKUP}")).await;
    browser.go("#/charts").await;
    browser.shows("h1", "Convergence").await;
    assert_eq!(browser.evaluate(is_inert).await, true);

    let hosts = "[...new Set(performance.getEntriesByType('resource').map(it => new URL(it.name).host))]";
    assert_eq!(browser.evaluate(hosts).await, json!([console.address]));
    let parses = "(() => { try { return Boolean(document.body.innerHTML = '<b>') } catch { return false } })()";
    assert_eq!(browser.evaluate(parses).await, false);
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver"]
async fn a_history_shows_differences_as_they_come_and_outlasts_its_object() {
    let (stage, path) = (Stage::new("").await, format!("{CONFIG_MAPS}/flags"));
    // Too long for an entry to keep as a new value.
    let file = |line: &str| json!({"data": {"file": format!("{}5\n6\n{line}\n8", "1\n".repeat(900))}});
    stage.api.create(CONFIG_MAPS, json!({"metadata": {"name": "flags"}, "data": file("theme: light")["data"]})).await;
    let console = stage.console("").await;
    let browser = Browser::open(&console.link(0).await).await;
    browser.shows("h1", "converged").await;
    browser.go("#/objects/configmaps/default/flags?tab=history").await;
    browser.shows(".timeline h2", "Created by setpoint-admin").await;

    stage.api.merge(&format!("{path}?fieldManager=designer"), file("theme: dark")).await;
    browser.shows(".timeline > :first-child h2", "Changed by setpoint-admin with designer").await;
    let lines = browser.evaluate("[...document.querySelectorAll('.difference > *')].map(it => it.textContent)").await;
    assert_eq!(lines, json!(["900 unchanged lines", " 5", " 6", "−theme: light", "+theme: dark", " 8"]));
    browser.shows("ins mark", "dark").await;

    stage.api.send(Method::DELETE, &path, None).await.unwrap();
    browser.shows(".timeline > :first-child h2", "Deleted by").await;
    browser.shows(".subject", "It does not exist").await;
    browser.shows("ins mark", "dark").await;
}

/// Presses Tab until the focus is on what `selector` matches, and checks that it shows at each stop.
async fn tab_to(browser: &Browser, selector: &str) {
    for _ in 0..30 {
        browser.press(&Key::Tab).await;
        let is_shown = "document.activeElement === document.body || getComputedStyle(document.activeElement).outlineStyle === 'solid'";
        assert_eq!(browser.evaluate(is_shown).await, true);
        if browser.evaluate(&format!("document.activeElement.matches({})", json!(selector))).await == true {
            return;
        }
    }
    panic!("Tab does not reach {selector}");
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver"]
async fn the_keyboard_reaches_everything_and_keeps_its_place_through_updates() {
    let stage = Stage::new("").await;
    for name in ["api", "web"] {
        stage.api.create(DEPLOYMENTS, deployment(name, 1)).await;
    }
    let console = stage.console("").await;
    let browser = Browser::open(&console.link(0).await).await;
    browser.shows("h1", "Everything has converged").await;
    let enter_on = async |selector| {
        tab_to(&browser, selector).await;
        browser.press(&Key::Enter).await;
    };
    let ground = "getComputedStyle(document.documentElement).backgroundColor";
    let before = browser.evaluate(ground).await;
    enter_on(".theme").await;
    assert_ne!(browser.evaluate(ground).await, before);
    enter_on("a[href='#/workloads']").await;
    browser.shows("h1", "2 workloads").await;
    tab_to(&browser, "input").await;
    browser.press("deployment/").await;
    browser.shows("h1", "2 objects").await;
    browser.until("location.hash.endsWith('deployment%2F') && document.activeElement.value === 'deployment/'").await;

    // Its row moves to the top, and back.
    let web = format!("a[href='{WEB}']");
    tab_to(&browser, &web).await;
    for (claims, first) in
        [(stuck_deployment("web", 1)["spec"]["template"]["spec"]["volumes"].take(), "web"), (json!(null), "api")]
    {
        stage
            .api
            .merge(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"template": {"spec": {"volumes": claims}}}}))
            .await;
        browser.shows("tbody tr:first-child th", first).await;
        browser.shows(&format!("tr:has({web}) .badge"), if first == "web" { "Stuck" } else { "Converged" }).await;
        browser.has(1, &format!("{web}:focus-visible")).await;
    }
    browser.press(&Key::Enter).await;
    browser.has(1, ".tree .group").await;
    enter_on(".tree .group").await;
    browser.shows("h1", "1 Pod").await;
    enter_on("tbody a").await;
    browser.shows(".owners", "ReplicaSet").await;
    enter_on(".tabs a:last-child").await;
    browser.shows(".timeline", "Created by").await;
    browser.has(1, ".tabs a:last-child:focus").await;

    let chosen = browser.evaluate(ground).await;
    browser.client.refresh().await.unwrap();
    browser.shows(".timeline", "Created by").await;
    assert_eq!(browser.evaluate(ground).await, chosen);

    // From one section of the overview to another.
    enter_on("a[href='#/']").await;
    browser.has(1, &format!(".rows:has(.converged) {web}")).await;
    tab_to(&browser, &web).await;
    let stuck = stuck_deployment("web", 1)["spec"].take();
    stage.api.merge(&format!("{DEPLOYMENTS}/web"), json!({"spec": stuck})).await;
    browser.has(1, &format!(".trouble {web}:focus-visible")).await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver"]
async fn a_link_lets_one_browser_in() {
    let stage = Stage::new("").await;
    let console = stage.console("").await;
    // As on a desktop, by way of a file.
    let link = console.link(0).await;
    stage.home.write("open.html", format!(r#"<meta http-equiv="refresh" content="0;url={link}">"#));
    let first = Browser::open(&format!("file://{}", stage.home.path("open.html").display())).await;
    eventually("the page", async || first.client.title().await.ok().filter(|it| it.contains("converged"))).await;
    assert_eq!(first.evaluate("[location.hash, document.cookie]").await, json!(["#/", ""]));

    let second = Browser::open(&link).await;
    second.shows("h1", "This link has been used").await;
    second.client.refresh().await.unwrap();
    second.shows("h1", "This browser is not signed in").await;
    second.client.goto(&console.link(1).await).await.unwrap();
    second.shows("h1", "converged").await;
    first.client.refresh().await.unwrap();
    first.shows("h1", "converged").await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver"]
async fn many_pods_keep_the_page_small() {
    let stage = Stage::new("--nodes=10").await;
    let console = stage.console("").await;
    let browser = Browser::open(&console.link(0).await).await;
    browser.shows("h1", "Everything has converged").await;
    stage.api.create(DEPLOYMENTS, deployment("web", 1000)).await;
    stage.api.wait_for_rollout("web").await;
    for (place, selector, words) in [
        (WEB, ".tree .group", "1,000 converged"),
        ("#/workloads?resource=pods", "h1", "1,000 Pods"),
        ("#/charts", ".times", "Deployment"),
        ("#/", "h1", "Everything has converged"),
    ] {
        browser.go(place).await;
        browser.shows(selector, words).await;
        let elements = browser.evaluate("document.querySelectorAll('*').length").await;
        assert!(elements.as_u64().unwrap() < 1000, "{place}: {elements}");
    }
}
