//! A child goes with its whole tree: first the end of input, then TERM, then KILL.

use crate::support::*;

/// Makes the session's child start one descendant of each kind, and returns them.
pub fn grow_tree(session: &Session) -> Vec<Process> {
    let reply = session.call(run(1, "tree", json!([{"spawn": "plain"}, {"spawn": "setsid"}, {"spawn": "daemon"}])));
    content(&reply)["descendants"].as_array().unwrap().iter().map(Process::reported).collect()
}

#[track_caller]
pub fn assert_all_end(processes: &[Process]) {
    assert!(!processes.is_empty());
    wait_until_equal("running processes", Vec::new(), || processes.iter().filter(|it| it.is_running()).collect());
}

#[test]
fn a_child_gets_the_end_of_input_before_any_signal() {
    let gateway = Setup::stateful("").on("eof", json!([{"sleep": 20}, {"mark": "tidied up"}])).start();
    Session::open(&gateway).delete();
    gateway.assert_nothing_left();
    assert!(gateway.journal.has_mark("tidied up"));
}

#[test]
fn a_child_that_ignores_the_end_of_input_gets_term_before_kill() {
    let command = "trap 'echo > terminated; exit' TERM; {fixture}; sleep 100 & wait";
    let gateway = Setup::stateful("--killTimeout 1h").command(command).start();
    Session::open(&gateway).delete();
    gateway.assert_nothing_left();
    assert!(gateway.path("terminated").exists());
}

#[test]
fn a_stopped_child_is_woken_to_take_its_term() {
    let gateway = Setup::stateful("--killTimeout 1h").start();
    let session = Session::open(&gateway);
    Process::reported(&content(&session.call(describe()))["pid"]).signal(Signal::STOP);
    session.delete();
    gateway.assert_nothing_left();
}

#[test]
fn a_child_that_ignores_term_has_until_the_kill_timeout() {
    let gateway = Setup::stateful("--killTimeout 1200").stubborn().start();
    let session = Session::open(&gateway);
    let start = std::time::Instant::now();
    session.delete();
    gateway.assert_nothing_left();
    assert!(start.elapsed().as_millis() >= 1100, "killed after {:?}", start.elapsed());
}

#[test]
fn a_stubborn_server_goes_although_its_wrapper_died_first() {
    let command = r#"(trap '' TERM; exec {fixture}); true"#;
    let mut gateway = Setup::stateful("--killTimeout 700").stubborn().command(command).start();
    let session = Session::open(&gateway);
    let tree = gateway.watch_descendants();
    assert_eq!(tree.len(), 2, "the shell and the server");
    session.delete();
    assert_all_end(&tree);
    gateway.assert_nothing_left();
}

#[test]
fn descendants_that_left_the_group_go_and_other_trees_stay() {
    for setup in [Setup::stateful(""), Setup::stateful("--killTimeout 600").stubborn()] {
        let mut gateway = setup.start();
        let (doomed, bystander) = (Session::open(&gateway), Session::open(&gateway));
        let (doomed_tree, other_tree) = (grow_tree(&doomed), grow_tree(&bystander));
        gateway.watch_descendants();
        doomed.delete();
        assert_all_end(&doomed_tree);
        gateway.wait_for_children(1);
        assert!(other_tree.iter().all(|process| process.is_running()));
        bystander.delete();
        assert_all_end(&other_tree);
        gateway.assert_nothing_left();
    }
}

#[test]
fn a_crash_fails_the_call_although_descendants_hold_the_pipe() {
    let gateway = Setup::stateless("").start();
    let reply = gateway.post(run(1, "", json!([{"spawn": "plain"}, {"spawn": "daemon"}, {"exit": 3}]))).reply();
    assert_error(&reply, -32603, "MCP server process failed");
    assert_eq!(gateway.journal.pids("descendant").len(), 3);
    gateway.assert_nothing_left();
}

#[test]
fn keep_daemons_spares_only_those_that_left_the_session() {
    let mut gateway = Setup::stateful("--keepDaemons").start();
    let session = Session::open(&gateway);
    let tree = grow_tree(&session);
    gateway.watch_descendants();
    session.delete();
    assert_all_end(&tree[..1]);
    gateway.wait_for_metric("children", 0);
    let_time_pass(600);
    assert!(tree[1..].iter().all(|process| process.is_running()));
    tree[1..].iter().for_each(|process| process.signal(Signal::KILL));
    gateway.assert_nothing_left();
}

#[test]
fn a_background_job_of_the_entrypoint_is_left_alone() {
    let mut gateway = Setup::stateless("").launched_by(r#"sleep 100 & sleep 0.05; exec "$@""#).start();
    let job = gateway.watch_descendants();
    assert_eq!(job.len(), 1);
    assert!(content(&gateway.post(run(1, "", json!([{"spawn": "daemon"}]))).reply())["descendants"][0].is_u64());
    wait_until_equal("descendants", job.clone(), || gateway.process.descendants());
    assert!(job[0].is_running());
}

#[test]
fn what_a_child_starts_at_once_is_the_first_to_go_too() {
    let mut gateway = Setup::stateful("").command("for _ in $(seq 20); do sleep 100 & done; {fixture}").start();
    let _session = Session::open(&gateway);
    let tree = gateway.watch_descendants();
    assert!(tree.len() > 20);
    wait_until_equal("spared processes", 0, || tree.iter().filter(|it| it.read("oom_score_adj") != "1000\n").count());
}

#[test]
fn under_keep_daemons_the_oom_score_is_raised_at_once() {
    let gateway = Setup::stateful("--keepDaemons").start();
    let child = Process::reported(&content(&Session::open(&gateway).call(describe()))["pid"]);
    assert_eq!(child.read("oom_score_adj"), "1000\n");
}

#[test]
fn a_child_starts_with_clean_signals_descriptors_and_limits() {
    let gateway = Setup::stateful("").launched_by(r#"trap '' HUP INT; ulimit -Sn 256; exec "$@""#).start();
    let (_earlier, session) = (Session::open(&gateway), Session::open(&gateway));
    let child = Process::reported(&content(&session.call(describe()))["pid"]);
    let mask = |field: &str| u64::from_str_radix(&child.status(field), 16).unwrap();
    assert_eq!(mask("SigBlk"), 0);
    for signal in [Signal::HUP, Signal::INT, Signal::TERM, Signal::CHILD] {
        assert_eq!(mask("SigIgn") >> (signal.as_raw() - 1) & 1, 0, "{signal:?} is ignored");
    }
    let inherited = Process::find(std::process::id()).unwrap().descriptors();
    let own: Vec<_> = child.descriptors().into_iter().filter(|target| !inherited.contains(target)).collect();
    assert!(own.len() == 3 && own.iter().all(|target| target.starts_with("pipe:")), "{own:?}");
    let limits = child.read("limits");
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(files.split_whitespace().next(), Some("256"));
    wait_until_equal("its OOM score", "1000\n".to_owned(), || child.read("oom_score_adj"));
}
