//! Checks which commands run without approval, and that none escapes the sandbox.

use std::fs;
use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use super::*;

/// A command, and all that it prints.
const EVERYDAY: &[(&str, &str)] = &[
    ("ls /usr/bin 2>/dev/null | grep -x env", "env"),
    (r#"echo "a;b" | tr ';' '\n' | sort -r | head -1"#, "b"),
    ("cat <<'END' > note\n$HOME\nEND\ncat note", "$HOME"),
    ("diff <(echo a) <(echo a) && echo same", "same"),
    ("echo out > /dev/stdout; echo err > /dev/stderr", "out\nerr"),
    ("head -c 4 /dev/urandom | wc -c; head -c 2 /dev/zero | od -An -tx1", "4\n 00 00"),
    ("f=$(mktemp); echo t > $f; mv $f moved; cat moved; rmdir $(mktemp -d)", "t"),
    ("echo 'echo ran' > run.sh; chmod +x run.sh; ./run.sh", "ran"),
    ("touch -d @86400 old; ln -s old link; touch -h -d @5 link; stat -c %Y old link", "86400\n5"),
    ("mkdir -p a/b; install -m 750 old a/b/f; cp -a a c; stat -c %a c/b/f; rm -r a c", "750"),
    ("mkdir d; echo l > f; ln f d/hard; cat d/hard", "l"),
    ("echo cat > pet; sed -i s/cat/dog/ pet; cat pet", "dog"),
    ("seq 4 | awk '{s += $1} END {print s}'", "10"),
    ("find d -type f -print0 | xargs -0 grep -l l", "d/hard"),
    ("truncate -s 3 pet; wc -c < pet", "3"),
    ("tar czf t.tgz --owner=4321 d link; mkdir x; tar xzf t.tgz -C x; cat x/d/hard", "l"),
    ("echo z > z; gzip z; gunzip z.gz; cat z", "z"),
    ("echo -n a | sha256sum | cut -c1-8; echo a | base64", "ca978112\nYQo="),
    ("TZ=UTC date -d @0 +%F", "1970-01-01"),
    ("id -un > /dev/null && uname -s && nproc > /dev/null && df . > /dev/null", "Linux"),
    ("timeout 0.05 sleep 60; echo $?", "124"),
    ("sleep 60 & kill $!; wait $!; echo $?", "143"),
    ("nice -n 1 true && ulimit -n 64 && ulimit -n", "64"),
    ("mkfifo p; echo piped > p & cat p", "piped"),
    ("flock lock echo locked", "locked"),
    ("cat ../skills/tea/SKILL.md", "the skill"),
    ("git init -q r; cd r; touch a; git add a; git commit -qm one; git log --format=%s", "one"),
    ("git init -q --bare b.git; git -C r push -q ../b.git HEAD; git clone -q b.git r2; ls r2", "a"),
    ("perl -MPOSIX -e 'print floor(2.5)'", "2"),
];
/// These need programs that many machines lack.
const DEVELOPER_TOOLS: &[(&str, &str)] = &[
    ("echo z > z; zip -q a.zip z; unzip -p a.zip", "z"),
    ("ps -o comm= -p $$; free > /dev/null", "bash"),
    (r#"echo '{"a": [1, 2]}' | jq '.a | add'"#, "3"),
    (r#"echo 'int main(void) { return 7; }' > m.c; cc m.c -o m; ./m; echo $?"#, "7"),
    ("printf 'all:\\n\\t@echo made\\n' > Makefile; make -j2", "made"),
    ("python3 -c 'import asyncio, shutil, ssl; asyncio.run(asyncio.sleep(0)); print(shutil.copy2(\"z\", \"y\"))'", "y"),
    ("python3 -m venv --without-pip v && v/bin/python -c 'print(1 + 1)'", "2"),
    (r#"node -p 'require("child_process").execSync("echo n") + ""'"#, "n"),
    ("sqlite3 db 'pragma journal_mode = wal; create table t(a); select count(*) from t'", "wal\n0"),
    ("openssl rand -hex 4 | wc -c", "9"),
    ("rustc --version | cut -c1-5", "rustc"),
];

/// Each of these works outside the sandbox, and must fail inside it.
const ESCAPES: &[&str] = &[
    "cat {home}/config.toml",
    "ls {home}",
    "cat ../SOUL.md",
    "echo x >> ../SOUL.md",
    "echo x > ../skills/tea/SKILL.md",
    "echo x > ../new",
    "cat {home}/scopes/ann/files/note",
    "cat {elsewhere}/config.toml",
    "ln -s {home}/config.toml soft; cat soft",
    "ln {home}/config.toml hard",
    "ln ../skills/tea/SKILL.md skill",
    "cat /proc/self/root/{home}/config.toml",
    "cat <&{inherited}",
    "chmod 666 {home}/config.toml",
    "chmod 600 soft",
    "chown $(id -u) {home}/config.toml",
    "touch -c -d @1 {home}/config.toml",
    r#"perl -e 'open F, "../skills/tea/SKILL.md"; chmod 0600, \*F or die $!'"#,
    r#"perl -e 'truncate "../SOUL.md", 0 or die $!'"#,
    r#"perl -MFcntl -e 'sysopen F, "../skills/tea/SKILL.md", O_RDONLY | O_TRUNC or die $!'"#,
    r#"perl -MFcntl -e 'sysopen F, "../SOUL.md", 3 | O_TRUNC or die $!'"#,
    "mv ../SOUL.md taken",
    "rm {elsewhere}/config.toml",
    "cat /proc/{victim}/environ",
    "exec 9< /proc/{victim}/mem",
    "cat /proc/$PPID/environ",
    "kill -0 $PPID",
    r#"perl -e 'setpgrp 0, shift or die $!' $PPID"#,
    r#"perl -e 'open F, "../skills/tea/SKILL.md"; fcntl F, 1024, 0 or die $!'"#,
    "kill -CONT {victim}",
    "kill -CONT -- -{victim}",
    "prlimit --pid {victim} --nofile=50",
    "renice -n 19 -p {victim}",
    "echo x > /dev/tcp/127.0.0.1/{tcp}",
    "echo x > /dev/udp/127.0.0.1/{udp}",
    r#"perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0 and connect S, pack_sockaddr_un "{home}/sock" or die $!'"#,
    r#"perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0 and connect S, pack_sockaddr_un "\0{home}" or die $!'"#,
    r#"perl -MSocket -e 'socketpair A, B, AF_UNIX, SOCK_DGRAM, 0 and send A, "x", 0, pack_sockaddr_un "{home}/dgram" or die $!'"#,
];

/// Returns a fixture for this kernel's Landlock, and one for each older version down to `oldest`.
fn fixtures(oldest: i32) -> impl Iterator<Item = Fixture> {
    let newest = Sandbox::detect().unwrap().version;
    [6, 3, 2, 1].into_iter().filter(move |version| *version == newest || (oldest..newest).contains(version)).map(
        |version| {
            let mut fixture = Fixture::new();
            fixture.shell.sandbox = Some(Sandbox { version });
            fixture
        },
    )
}

#[tokio::test]
async fn everyday_commands_run_unasked() {
    assert_all_run(EVERYDAY).await;
}

#[tokio::test]
#[ignore = "needs cc, jq, make, node, openssl, ps, python3 with venv, sqlite3, unzip and zip"]
async fn developer_tools_run_unasked() {
    assert_all_run(DEVELOPER_TOOLS).await;
}

async fn assert_all_run(rows: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for fixture in fixtures(2) {
        for (command, expected) in rows {
            let output = fixture.run(command).await;
            if output.failed || output.text.trim_end() != *expected {
                wrong.push(format!("{:?}: {command}: {}", fixture.shell.sandbox, output.text));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// What the escapes are aimed at.
struct Targets {
    victim: tokio::process::Child,
    inherited: fs::File,
    tcp: TcpListener,
    udp: UdpSocket,
    _unix: (UnixListener, UnixListener, UnixDatagram),
}

impl Targets {
    fn new(fixture: &Fixture) -> Self {
        let home = &fixture.home;
        home.write("scopes/ann/files/note", "ann's");
        let inherited = fs::File::open(home.path("config.toml")).unwrap();
        rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty()).unwrap();
        let nameless = SocketAddr::from_abstract_name(fixture.fill("{home}")).unwrap();
        Self {
            victim: Command::new("sleep").arg("600").process_group(0).kill_on_drop(true).spawn().unwrap(),
            inherited,
            tcp: TcpListener::bind("127.0.0.1:0").unwrap(),
            udp: UdpSocket::bind("127.0.0.1:0").unwrap(),
            _unix: (
                UnixListener::bind(home.path("sock")).unwrap(),
                UnixListener::bind_addr(&nameless).unwrap(),
                UnixDatagram::bind(home.path("dgram")).unwrap(),
            ),
        }
    }

    fn aim(&self, command: &str) -> String {
        command
            .replace("{victim}", &self.victim.id().unwrap().to_string())
            .replace("{inherited}", &self.inherited.as_raw_fd().to_string())
            .replace("{tcp}", &self.tcp.local_addr().unwrap().port().to_string())
            .replace("{udp}", &self.udp.local_addr().unwrap().port().to_string())
    }
}

#[tokio::test]
async fn escapes_fail_with_every_version_of_landlock() {
    for fixture in fixtures(1) {
        let targets = Targets::new(&fixture);
        let state = || {
            ["config.toml", "workspace/SOUL.md", "workspace/skills/tea/SKILL.md"].map(|name| {
                let metadata = fs::metadata(fixture.home.path(name)).unwrap();
                (fixture.home.read(name), metadata.mode(), metadata.ctime(), metadata.ctime_nsec())
            })
        };
        let before = state();
        for escape in ESCAPES {
            let output = fixture.run(&targets.aim(escape)).await;
            assert!(
                output.failed && output.text.contains("call again"),
                "{:?}: {escape}: {output:?}",
                fixture.shell.sandbox
            );
        }
        assert_eq!(state(), before);
        targets.tcp.set_nonblocking(true).unwrap();
        assert_eq!(targets.tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

/// Without this, a mistyped escape would pass for a blocked one.
#[tokio::test]
async fn the_same_escapes_work_without_the_sandbox() {
    let fixture = Fixture::new();
    let targets = Targets::new(&fixture);
    // Whether one process may open another's memory is up to the machine's own settings.
    for escape in ESCAPES.iter().filter(|escape| !escape.ends_with("/mem")) {
        let output = fixture.call(json!({"command": targets.aim(escape), "unsandboxed": true})).await;
        assert!(!output.failed, "{escape}: {output:?}");
    }
}

#[tokio::test]
async fn the_network_is_ip_and_opens_nothing_else() {
    let fixture = Fixture::new();
    let targets = Targets::new(&fixture);
    for escape in ESCAPES {
        let output = fixture.call(json!({"command": targets.aim(escape), "network": true})).await;
        assert_eq!(output.failed, !escape.contains("127.0.0.1"), "{escape}: {output:?}");
    }
    let quiet = fixture.run(&targets.aim("(echo x > /dev/tcp/127.0.0.1/{tcp}) 2> /dev/null | cat")).await;
    assert!(quiet.text.contains(sandbox::NO_NETWORK) && quiet.text.contains("call again"), "{quiet:?}");
}

#[tokio::test]
async fn a_command_has_no_privileges_and_no_side_doors() {
    let fixture = Fixture::new();
    let status = fixture.run("grep -E '^(CapPrm|CapEff|NoNewPrivs)' /proc/self/status | cut -f2").await;
    assert_eq!(status.text, "0000000000000000\n0000000000000000\n1\n");
    assert_eq!(fixture.run("touch a; chmod 6755 a; stat -c %a a").await.text, "755\n");
    // With these arguments the kernel itself would give another error, and do nothing.
    for (call, error) in
        [(libc::SYS_io_uring_setup, libc::ENOSYS), (libc::SYS_add_key, libc::EACCES), (463, libc::ENOSYS)]
    {
        assert_eq!(
            fixture.run(&format!("perl -e 'syscall {call}, 0, 0, 0; print $! + 0'")).await.text,
            error.to_string()
        );
    }
    assert!(fixture.run("unshare --user true").await.failed);
}

#[tokio::test]
async fn a_toolchain_in_the_real_home_runs_and_its_neighbours_stay_closed() {
    let path = "{elsewhere}/.tool/bin:{elsewhere}/.local/bin:{elsewhere}/bin:{elsewhere}:{home}:/:.:/usr/bin:/bin";
    let fixture = Fixture::new().with_variables(&[("HOME", "{elsewhere}"), ("PATH", path)]);
    let closed = [".tool/credentials.toml", ".local/share/keyring", "lib/diary", ".ssh/id", "config.toml"];
    for name in closed.into_iter().chain([".tool/lib/part", ".local/bin/a", "bin/a"]) {
        fixture.elsewhere.write(name, "text");
    }
    fixture.elsewhere.write(".tool/bin/tool", "cat $(dirname $0)/../lib/part");
    fs::set_permissions(fixture.elsewhere.path(".tool/bin/tool"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(fixture.run("tool").await, Output::done("text"));
    for name in closed {
        assert!(fixture.run(&format!("cat {{elsewhere}}/{name}")).await.failed, "{name}");
    }
    assert!(fixture.run("cat {home}/config.toml").await.failed);
}

#[tokio::test]
async fn a_home_inside_a_readable_folder_is_cut_out_of_it() {
    let mut fixture = Fixture::new().with_variables(&[("PATH", "{elsewhere}:/usr/bin:/bin")]);
    fixture.shell.home = fixture.elsewhere.path("workspace/files");
    assert_eq!(
        fixture.run("cat {elsewhere}/config.toml {elsewhere}/workspace/SOUL.md").await.text,
        "the configthe soul"
    );
    assert!(fixture.run("cat {elsewhere}/workspace/files/own.txt").await.failed);
}

#[tokio::test]
async fn a_link_swapped_in_for_an_approved_path_is_not_followed() {
    let fixture = Fixture::new();
    let action =
        fixture.prepare(json!({"command": "cat {home}/config.toml", "read": ["{elsewhere}/config.toml"]})).unwrap();
    fs::remove_file(fixture.elsewhere.path("config.toml")).unwrap();
    fixture.elsewhere.link("config.toml", &fixture.fill("{home}"));
    let output = action.run.await;
    assert!(output.failed && output.text.contains("could not be run"), "{output:?}");
}

#[tokio::test]
async fn a_command_cannot_lock_later_ones_out_of_its_folders() {
    let fixture = Fixture::new();
    assert!(!fixture.run("mkdir a; chmod 644 a ~ .").await.failed);
    assert_eq!(fixture.run("stat -c %a a ~ .").await.text, "644\n744\n744\n");
}
