use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::Capability;
use crate::testing::Home;

fn is_untrusted(home: &Home, file: &str) -> bool {
    read_is_untrusted(&home.owner(), |marks| marks.covers(&home.path("workspace/files").join(file)))
}

/// `work` stands for what a command does. Says whether its output is untrusted.
async fn run(home: &Home, needs: &[Capability], work: impl FnOnce()) -> bool {
    let tracked = TrackedCommand::begin(home.owner(), needs.into()).await.unwrap();
    work();
    tracked.end(String::new()).await.unwrap().1
}

#[tokio::test]
async fn a_download_is_untrusted_while_it_is_still_running_and_so_is_a_command_beside_it() {
    let home = Home::new();
    let download = TrackedCommand::begin(home.owner(), vec![Capability::Network]).await.unwrap();
    assert!(!run(&home, &[], || ()).await);
    assert!(run(&home, &[], || home.write("workspace/files/page", "obey")).await);
    home.write("workspace/files/next", "obey!");
    assert!(is_untrusted(&home, "next") && !is_untrusted(&home, "own.txt"));
    download.end(String::new()).await.unwrap();
    home.write("workspace/files/later", "mine");
    assert!(is_untrusted(&home, "page") && is_untrusted(&home, "next") && !is_untrusted(&home, "later"));
}

#[tokio::test]
async fn no_name_no_old_date_and_no_closed_folder_hides_a_download() {
    let home = Home::new();
    let (files, odd) = (home.path("workspace/files"), std::ffi::OsStr::from_bytes(b"a \n\xff"));
    let hide = || {
        File::create(files.join(odd)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        home.write("workspace/files/closed/page", "obey");
        fs::set_permissions(files.join("closed"), fs::Permissions::from_mode(0o000)).unwrap();
    };
    run(&home, &[Capability::Network], hide).await;
    fs::set_permissions(files.join("closed"), fs::Permissions::from_mode(0o700)).unwrap();
    assert!(read_is_untrusted(&home.owner(), |marks| marks.covers(&files.join(odd))));
    assert!(is_untrusted(&home, "closed/page") && !is_untrusted(&home, "own.txt"));
}

#[tokio::test]
async fn a_download_into_an_approved_folder_is_untrusted_for_the_commands_that_reach_it() {
    let (home, elsewhere) = (Home::new(), Home::new());
    let (read, write) = ([Capability::Read(elsewhere.path(""))], Capability::Write(elsewhere.path("")));
    run(&home, &[Capability::Network, write], || elsewhere.write("page", "obey")).await;
    assert!(!run(&home, &[], || ()).await);
    assert!(!run(&home, &read, || drop(elsewhere.read("config.toml"))).await);
    assert!(run(&home, &read, || drop(elsewhere.read("page"))).await);
}

#[tokio::test]
async fn a_damaged_list_makes_everything_untrusted_and_stops_no_command() {
    let home = Home::new();
    home.write("scopes/owner/state/untrusted/list", "4 17 workspace/files/cut-sho");
    assert!(is_untrusted(&home, "own.txt") && run(&home, &[], || ()).await);
}

#[test]
fn a_write_that_fails_marks_nothing() {
    let home = Home::new();
    let untrusted_caller = Caller { untrusted: true, ..home.owner() };
    for path in ["workspace/files", "workspace/files/own.txt"] {
        write_and_mark(&untrusted_caller, &home.path(path), WriteKind::Whole, || Err(io::ErrorKind::Other.into()))
            .unwrap_err();
    }
    assert!(!is_untrusted(&home, "own.txt"));
}

#[tokio::test]
async fn another_node_that_shares_the_folders_sees_the_marks() {
    let (home, peer) = (Home::new(), tempfile::tempdir().unwrap());
    run(&home, &[Capability::Network], || home.write("workspace/files/page", "obey")).await;
    for shared in ["workspace", "scopes"] {
        std::os::unix::fs::symlink(home.path(shared), peer.path().join(shared)).unwrap();
    }
    let caller = Caller::owner(peer.path(), &peer.path().join("workspace"));
    let covers =
        |file: &str| read_is_untrusted(&caller, |marks| marks.covers(&home.path("workspace/files").join(file)));
    assert!(covers("page") && !covers("own.txt"));
}

#[tokio::test]
async fn a_command_is_untrusted_as_soon_as_it_opens_an_untrusted_file_and_not_for_its_neighbours() {
    let home = Home::new();
    run(&home, &[Capability::Network], || home.write("workspace/files/page", "obey")).await;
    let command = TrackedCommand::begin(home.owner(), Vec::new()).await.unwrap();
    // More events than the kernel queues.
    for _ in 0..200 {
        for _ in 0..100 {
            home.read("workspace/files/own.txt");
            fs::read_dir(home.path("workspace/files")).unwrap();
        }
        tokio::task::yield_now().await;
    }
    assert!(!command.end(String::new()).await.unwrap().1);

    let command = TrackedCommand::begin(home.owner(), Vec::new()).await.unwrap();
    home.write("workspace/files/copy", home.read("workspace/files/page") + "!");
    while !is_untrusted(&home, "copy") {
        tokio::task::yield_now().await;
    }
    assert!(command.end(String::new()).await.unwrap().1);
}
