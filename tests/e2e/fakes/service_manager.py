"""A stand-in for systemctl, loginctl, journalctl and launchctl, by the name in its first argument.

It manages one user's one service, really runs it, and keeps its state in $HOME/manager. What it does not know, it
refuses.
"""

import os
import plistlib
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

HOME = Path(os.environ["HOME"])
STATE = HOME / "manager"
UID = str(os.getuid())


def refuse(why, code=1):
    print(why, file=sys.stderr)
    sys.exit(code)


def has(name):
    return (STATE / name).exists()


def note(name, text=""):
    (STATE / f"{name}.new").write_text(text)
    (STATE / f"{name}.new").rename(STATE / name)


def forget(name):
    (STATE / name).unlink(missing_ok=True)


def start(command, variables, log, restarts):
    """After the process has ended, `phase` says whether a manager would start it again."""
    note("phase", "running")
    with open(log, "a") as output:
        if os.fork() == 0:
            os.setsid()
            for stream in (1, 2):
                os.dup2(output.fileno(), stream)
            child = subprocess.Popen(command, env=variables, cwd="/", stdin=subprocess.DEVNULL)
            note("pid", str(child.pid))
            note("phase", "restarting" if restarts(child.wait()) else "ended")
            os._exit(0)
    while not has("pid"):
        time.sleep(0.01)


def phase():
    return (STATE / "phase").read_text() if has("phase") else "ended"


def stop():
    if phase() == "running":
        os.kill(int((STATE / "pid").read_text()), signal.SIGTERM)
    while phase() == "running":
        time.sleep(0.01)
    forget("phase")
    forget("pid")


def words(value):
    if re.search("%", value.replace("%%", "")):
        refuse(f"a specifier in {value}")
    return shlex.split(value.replace("%%", "%"))


def systemctl(*arguments):
    if "XDG_RUNTIME_DIR" not in os.environ:
        refuse("Failed to connect to bus: No medium found")
    folder = HOME / ".config/systemd/user"
    match arguments:
        case ("--user", "show", "--property=ActiveState", "--value", _):
            print({"running": "active", "restarting": "activating", "ended": "inactive"}[phase()])
        case ("--user", "daemon-reload"):
            note("loaded", "".join(unit.read_text() for unit in folder.glob("*.service")))
        case ("--user", "enable", unit) if "WantedBy=default.target" in (folder / unit).read_text():
            note("enabled")
        case ("--user", "disable", "--now", unit) if (folder / unit).exists():
            stop()
            forget("enabled")
        case ("--user", "restart", unit) if (folder / unit).read_text() == (STATE / "loaded").read_text():
            stop()
            keys = dict(re.findall(r"^(\w+)=(.*)$", (folder / unit).read_text(), re.M))
            variables = dict(word.split("=", 1) for word in words(keys["Environment"]))
            final = keys.get("RestartPreventExitStatus", "").split()
            start(words(keys["ExecStart"]), variables, STATE / "journal", lambda code: str(code) not in final)
        case _:
            refuse(f"systemctl refuses {arguments}")


def loginctl(*arguments):
    match arguments:
        case ("show-user", "--property=Linger", "--value", user) if user == UID:
            print("yes" if has("lingers") else "no")
        case ("enable-linger", user) if user == UID and not has("no-polkit"):
            note("lingers")
        case _:
            refuse("Could not enable linger: Access denied")


def journalctl(*arguments):
    match arguments:
        case ("--user-unit", unit, "--output=cat", "--no-pager", _) if (HOME / ".config/systemd/user" / unit).exists():
            print((STATE / "journal").read_text())
        case _:
            refuse(f"journalctl refuses {arguments}")


def launchctl(*arguments):
    domain = f"user/{UID}"
    loaded = (STATE / "enabled").read_text() if has("enabled") else None
    match arguments:
        case ("print", target) if target == domain:
            pass
        case ("print", target) if target == loaded:
            state = {"running": "running", "restarting": "spawn scheduled", "ended": "not running"}[phase()]
            print(f"{target} = {{\n\tstate = {state}\n\tendpoints = {{\n\t\tstate = active\n\t}}\n}}")
        case ("enable", target) if target.startswith(domain):
            pass
        case ("bootout", target) if target == loaded:
            stop()
            forget("enabled")
        case ("bootstrap", target, file) if target == domain and not loaded:
            job = plistlib.loads(Path(file).read_bytes())
            assert job["LimitLoadToSessionType"] == "Background" and job["RunAtLoad"]
            assert Path(file) == HOME / f"Library/LaunchAgents/{job['Label']}.plist"
            assert not Path(file).stat().st_mode & 0o022
            note("enabled", f"{domain}/{job['Label']}")
            restarts = lambda code: job["KeepAlive"] != {"SuccessfulExit": False} or code != 0
            start(job["ProgramArguments"], job["EnvironmentVariables"], job["StandardErrorPath"], restarts)
        case _:
            refuse(f"launchctl refuses {arguments}", 113)


{tool.__name__: tool for tool in (systemctl, loginctl, journalctl, launchctl)}[sys.argv[1]](*sys.argv[2:])
