//! `servers`, `shutdown`, `upgrade` and `uninstall`, and what an upgrade does to a background server.

use std::fs;
use std::process::Command;

use crate::support::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const IN_NPX_CACHE: &str = ".npm/_npx/0a1b/node_modules/backroom-cli-linux-x64/bin/backroom";
const SETTINGS: &str = ".config/openchamber/settings.json";

fn servers(home: &Home) -> Vec<Value> {
    serde_json::from_str(&home.ok(&["servers", "--json"])).unwrap()
}

/// Makes the one server pass for another version, and gives its pid.
fn relabel_server(home: &Home, version: &str) -> Value {
    let [record] = &mut home.run_records()[..] else { panic!("one server runs") };
    record["version"] = json!(version);
    fs::write(home.state(&format!("run/{}.json", record["pid"])), record.to_string()).unwrap();
    record["pid"].clone()
}

#[test]
fn servers_lists_the_live_ones_without_their_tokens_and_starts_none() {
    let home = Home::new();
    assert_eq!(home.ok(&["servers"]).lines().count(), 1);
    assert_eq!(home.ok(&["shutdown"]), "No server is running.\n");
    assert!(!home.state("").exists());

    let (first, dead) = (home.serve(), home.serve());
    dead.end_by(Signal::KILL);
    let [listed] = &servers(&home)[..] else { panic!("one server runs") };
    let started = &first.run_record()["started"];
    let expected = json!({"pid": first.pid(), "version": VERSION, "url": first.url, "started": started, "background": false});
    assert_eq!(*listed, expected);
    let table = home.ok(&["servers"]);
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!([row[0], row[1], row[2], row[4]], [&first.pid().to_string(), VERSION, "serve", &first.url]);
}

#[test]
fn shutdown_ends_the_servers_even_suspended_ones_and_kept_work_runs_on() {
    let (home, kept, other) = (Home::new(), Sleeper::new(), Sleeper::new());
    let (named, suspended) = (home.serve(), home.serve());
    let id = home.run(&[&kept.to_string()]);
    suspended.shell(&other.to_string());
    other.started();

    let ran = home.cli(&["shutdown", &named.pid().to_string(), "1"]);
    assert!(ran.code == 1 && ran.stderr.contains("no server has the pid 1."), "{ran:?}");
    assert!(home.ok(&["shutdown", &named.pid().to_string()]).contains(&named.url));
    assert_eq!(Vec::from_iter(servers(&home).iter().map(|server| &server["pid"])), [suspended.pid()]);

    relabel_server(&home, "0.0.1");
    kill(suspended.pid(), Signal::STOP);
    home.ok(&["shutdown"]);
    assert!(servers(&home).is_empty() && kept.is_alive() && !other.is_alive());
    home.ok(&["stop", &id]);
    assert!(!kept.is_alive());
}

#[test]
fn an_older_background_server_is_replaced_with_no_work_lost() {
    let (home, kept, tied) = (Home::new(), Sleeper::new(), Sleeper::new());
    let ids = [home.run(&[&format!("echo before; {kept}")]), home.run(&["--keep=false", &tied.to_string()])];
    let (pids, url) = ([kept.started(), tied.started()], servers(&home)[0]["url"].clone());
    let older = relabel_server(&home, "0.1.9");

    // Several subcommands may notice at once.
    std::thread::scope(|scope| {
        for id in ids.iter().chain(&ids) {
            scope.spawn(|| assert_eq!(home.item(id)["status"], "running"));
        }
    });
    let [newer] = &servers(&home)[..] else { panic!("one server runs") };
    assert!(newer["pid"] != older && newer["version"] == VERSION && newer["url"] == url, "{newer}");
    assert_eq!([kept.started(), tied.started()], pids);
    assert_eq!(home.ok(&["logs", &ids[0]]), "before\n");
    home.ok(&["stop", "--all"]);
    assert!(!kept.is_alive() && !tied.is_alive());
}

#[test]
fn a_newer_background_server_is_left_alone() {
    let (home, nap) = (Home::new(), Sleeper::new());
    home.run(&["--keep=false", &nap.to_string()]);
    // As text, this would come before our version.
    let newer = relabel_server(&home, "0.10.0");
    let ran = home.cli(&["ps"]);
    assert!(ran.code == 1 && ran.stderr.contains("Use the newer program"), "{ran:?}");
    assert_eq!(servers(&home)[0]["pid"], newer);
    home.ok(&["shutdown"]);
}

#[test]
fn upgrade_gives_the_command_for_each_way_of_installing_and_claims_no_success() {
    let home = Home::new().installed_at("program");
    let advice = |path: &str| {
        fs::create_dir_all(home.path(path).parent().unwrap()).unwrap();
        let _ = fs::hard_link(home.path("program"), home.path(path));
        let ran =
            Command::new(home.path(path)).arg("upgrade").env_clear().env("HOME", home.path("")).output();
        assert_eq!(ran.as_ref().unwrap().status.code(), Some(1));
        let said = String::from_utf8(ran.unwrap().stderr).unwrap();
        said.lines().nth(1).unwrap().replace(home.path("").to_str().unwrap(), "~/")
    };
    assert!(advice(".local/bin/backroom").contains("install.sh"));
    assert_eq!(advice(IN_NPX_CACHE), "Run `npx backroom-cli@latest version`.");
    assert_eq!(
        advice("my node/lib/node_modules/backroom-cli/node_modules/backroom-cli-linux-x64/bin/backroom"),
        "Run `npm install -g --prefix '~/my node' backroom-cli@latest`."
    );
    assert!(
        advice("shop/node_modules/backroom-cli-linux-x64/bin/backroom").contains("backroom-cli in ~/shop,")
    );
    assert!(advice("clone/target/dist/backroom").starts_with("Build ~/clone/target/dist/backroom again"));
    for (source, command) in [
        (
            "git+file:///repo?branch=next#0a1b",
            "cargo install --locked --root ~/.cargo --git file:///repo --branch next",
        ),
        ("git+file:///repo?tag=v1#0a1b", "cargo install --locked --root ~/.cargo --git file:///repo"),
        ("path+file:///a%20b", "git -C '/a b' pull && cargo install --locked --root ~/.cargo --path '/a b'"),
    ] {
        home.put(
            ".cargo/.crates.toml",
            &format!("[v1]\n\"backroom {VERSION} ({source})\" = [\"backroom\"]\n"),
        );
        assert_eq!(advice(".cargo/bin/backroom"), format!("Run `{command}`."));
    }
}

#[test]
fn what_is_recorded_from_the_npx_cache_outlasts_it_and_follows_an_upgrade() {
    let home = Home::new().installed_at(IN_NPX_CACHE);
    home.ok(&["setup"]);
    home.ok(&["connect", "pi"]);
    let (copy, link) = (home.state("bin/backroom-copy"), home.state("bin/opencode-backroom"));
    let record = fs::read_to_string(home.state("connected/pi.json")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&record).unwrap()["link"]["program"], copy.to_str().unwrap());
    let linked_version =
        || String::from_utf8(Command::new(&link).arg("version").output().unwrap().stdout).unwrap();

    for (planted, then) in [("99.0.0", "99.0.0"), ("0.1.9", VERSION)] {
        home.sh(&format!("printf '#!/bin/sh\\necho backroom {planted}\\n' >'{}'", copy.display()));
        home.ok(&["version"]);
        assert_eq!(linked_version(), format!("backroom {then}\n"));
    }
    fs::remove_dir_all(home.path(".npm")).unwrap();
    assert_eq!(linked_version(), format!("backroom {VERSION}\n"));
}

#[test]
fn uninstall_says_what_it_will_do_and_does_it_only_when_told_to() {
    let (home, nap) = (Home::new().installed_at(".local/bin/backroom"), Sleeper::new());
    home.put(SETTINGS, "{\n  \"opencodeBinary\": \"old\"\n}\n");
    home.ok(&["setup"]);
    home.ok(&["connect", "pi"]);
    home.run(&["--name", "web", "--restart", "on-failure", &nap.to_string()]);
    nap.started();

    let answering = |answer: &str| {
        home.put("answer", answer);
        home.clone().after("exec <\"$HOME/answer\"").cli(&["uninstall"])
    };
    for answer in ["", "\n", "no\n"] {
        let ran = answering(answer);
        for words in
            ["back to \"old\"", "Disconnect pi.", "End the server", "Stop web: sleep", ".local/bin/backroom"]
        {
            assert!(ran.stdout.contains(words), "{words} in {ran:?}");
        }
        assert!(ran.code == 1 && ran.stderr.contains("nothing was changed") && nap.is_alive(), "{ran:?}");
    }
    assert!(home.path(".pi").exists() && home.state("bin/opencode-backroom").exists());

    let ran = answering("Y\r\n");
    assert!(ran.code == 0 && ran.stdout.contains("environments of commands stay in"), "{ran:?}");
    assert_eq!(fs::read_to_string(home.path(SETTINGS)).unwrap(), "{\n  \"opencodeBinary\": \"old\"\n}\n");
    assert!(!nap.is_alive() && home.run_records().is_empty());
    assert!(!home.path(".pi").exists() && !home.path(".local/bin/backroom").exists());

    // What was stored opens after the next installation, with the true ending and no restart.
    let home = home.installed_at("again/backroom");
    assert_eq!(home.ok(&["ps", "--json"]).trim(), "[]");
    assert!(home.ok(&["ps", "--all"]).contains("stopped"));
    home.ok(&["shutdown"]);
}

#[test]
fn purge_leaves_nothing_of_backrooms_even_beside_a_server_of_another_version() {
    let (server, nap) = (Home::new().installed_at(IN_NPX_CACHE).serve(), Sleeper::new());
    let home = &server.home;
    home.ok(&["setup"]);
    home.ok(&["connect", "claude"]);
    home.sh("git init -q; echo one >file");
    server.turn(&server.session(), "hello");
    home.run(&[&nap.to_string()]);
    nap.started();
    relabel_server(home, "0.0.1");

    let said = home.ok(&["uninstall", "--purge", "--yes"]);
    assert!(said.contains("Stop all the work") && !said.contains("stay in"), "{said}");
    assert!(!nap.is_alive() && !home.path(".claude").exists());
    assert_eq!(home.sh("find ../.local/share -mindepth 1"), "");
    assert_eq!(home.ok(&["uninstall", "--purge"]), "backroom has set nothing up here.\n");
}

#[test]
fn purge_spares_the_persons_own_files() {
    let home = Home::new();
    home.put("project/logs/mine", "");
    home.put(SETTINGS, "{ broken");
    home.ok(&["uninstall", "--purge", "--yes", "--state-dir", "."]);
    assert!(home.path("project/logs/mine").exists());

    home.put("shared/bin/mine", "");
    home.put("shared/notes.txt", "");
    home.run(&["--state-dir", "../shared", "true"]);
    let said = home.ok(&["uninstall", "--purge", "--yes", "--state-dir", "../shared"]);
    assert!(said.contains("To remove the program itself, delete"), "{said}");
    assert_eq!(home.sh("cd ../shared; find . | sort"), ".\n./bin\n./bin/mine\n./notes.txt\n");
}
