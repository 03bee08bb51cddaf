//! TPrivExec's §5.1: the host's Firefox, with the user's own profile.

use lacuna_lab::{Process, native_sh};

use crate::exec_shell::{self, ONLY_LOCAL_SERVERS};
use crate::web;

const PAGE: &str = "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nSet-Cookie: visit=cookie-of-the-session; Max-Age=99999\r\n\r\nHello";
const TRACES: [&str; 3] =
    ["page-of-the-session", "cookie-of-the-session", "setting-of-the-session"];
const CHECKSUM: &str = "find . -type f -print0 | sort -z | xargs -0 md5sum | md5sum";
/// Marionette is Firefox's own remote control. Each message is a length, a colon and JSON.
const MARIONETTE: &str = r#"hear() { read -r -d : length <&3; read -r -N $length answer <&3; };
    say() { printf '%s:%s' ${#1} "$1" >&3; hear; echo "$answer"; }"#;

fn order(shell: &mut Process, command: &str, parameters: &str) {
    let answer = shell.ask(&format!(r#"say '[0,1,"{command}",{parameters}]'"#));
    assert!(answer.starts_with("[1,1,null,"), "{answer}");
}

fn traces(shell: &mut Process) -> [bool; 3] {
    TRACES.map(|trace| !shell.ask(&format!("grep -rlF {trace} . || :")).is_empty())
}

#[test]
fn firefox_visits_a_page_and_changes_a_setting_and_neither_the_host_nor_the_next_session_knows() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let home = folder.path();
    native_sh(
        home,
        "env -i HOME=$PWD unshare -rn firefox-esr --headless --screenshot $PWD/.shot.png about:blank; find . | grep -q prefs.js",
    );
    let profile = native_sh(home, CHECKSUM);

    let (address, visits) = web::serve(PAGE);
    let mut shell = exec_shell::start(home, &ONLY_LOCAL_SERVERS);
    shell.ask("firefox-esr --headless --marionette --remote-allow-system-access </dev/null >/dev/null 2>&1 &");
    shell.ask(&format!(
        "{MARIONETTE}; until exec 3<>/dev/tcp/127.0.0.1/2828; do sleep 10; done 2>/dev/null; hear"
    ));
    order(
        &mut shell,
        "WebDriver:NewSession",
        r#"{"timeouts":{"pageLoad":1000000,"script":1000000}}"#,
    );
    order(&mut shell, "WebDriver:Navigate", &format!(r#"{{"url":"{address}{}"}}"#, TRACES[0]));
    assert!(
        visits.try_iter().any(|request| request.contains(TRACES[0]) && request.contains("Firefox"))
    );
    order(&mut shell, "Marionette:SetContext", r#"{"value":"chrome"}"#);
    let script = format!(
        r#"Services.prefs.setStringPref(\"browser.startup.homepage\", \"{}\"); Services.prefs.savePrefFile(null)"#,
        TRACES[2]
    );
    order(&mut shell, "WebDriver:ExecuteScript", &format!(r#"{{"script":"{script}","args":[]}}"#));
    lacuna_lab::eventually("its profile has it all", || traces(&mut shell) == [true; 3]);
    shell.send("exit 0\n");
    assert_eq!((shell.wait(), native_sh(home, CHECKSUM)), (0, profile.clone()));

    let mut next = exec_shell::start(home, &ONLY_LOCAL_SERVERS);
    assert_eq!((traces(&mut next), next.ask(CHECKSUM)), ([false; 3], profile.trim().into()));
}
