use super::{assert_attempts, has_sandbox, refusal};
use crate::support::setup::fixture_path;
use crate::support::*;

/// The checkout may be closed to other users, so the child runs a copy of the fixture.
fn as_another_user(flags: &str) -> Option<Gateway> {
    let setup = Setup::stateful("--childUser 54321:54322").flags(flags).command("./fixture").file("key", "");
    let setup =
        setup.launched_by(&format!("cp '{}' .; chmod 755 . fixture; chmod 600 key; exec \"$@\"", fixture_path()));
    if !rustix::process::geteuid().is_root() {
        assert_contains(&refusal(setup), "--childUser needs a gateway that runs as root");
        return None;
    }
    Some(setup.start())
}

#[test]
fn a_child_runs_as_the_user_and_still_dies_with_the_gateway() {
    let Some(mut gateway) = as_another_user("") else { return };
    let session = Session::open(&gateway);
    let parent = content(&session.call(describe()))["parent"].to_string();
    let attempts = [("read", "key", false), ("signal", &parent, false), ("write", "/dev/stderr", true)];
    assert_attempts(|request| session.call(request), &attempts);
    let children = gateway.watch_descendants();
    assert_contains(
        &children[0].read("status"),
        "Uid:\t54321\t54321\t54321\t54321\nGid:\t54322\t54322\t54322\t54322\n",
    );
    assert_contains(&children[0].read("status"), "Groups:\t \n");
    gateway.stop(Signal::KILL);
    crate::process_trees::assert_all_end(&children);
}

#[test]
fn the_user_owns_its_folder_in_the_sandbox() {
    let Some(gateway) = has_sandbox().then(|| as_another_user("--sandbox")).flatten() else { return };
    let session = Session::open(&gateway);
    assert_attempts(|request| session.call(request), &[("write", "~/own", true), ("list", "/tmp", false)]);
}

#[test]
fn an_unknown_user_is_an_error() {
    assert_contains(&refusal(Setup::stateless("--childUser no-such-user")), "--childUser must be a user's name");
}
